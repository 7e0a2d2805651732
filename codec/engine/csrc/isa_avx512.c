// AVX-512 with no extensions, as on Skylake.

#if defined(__x86_64__)
#define KERNELS tw_kernels_avx512
#define ISA_NAME "avx512f"
#define EXTENSIONS ""
#include "isa_avx512.h"
#endif
