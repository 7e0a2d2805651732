// AVX-512 with int8 dot products, as on Cascade Lake and Ice Lake.

#if defined(__x86_64__)
#define KERNELS tw_kernels_avx512_vnni
#define ISA_NAME "avx512vnni"
#define EXTENSIONS ",avx512vnni"
#define HAS_VNNI
#include "isa_avx512.h"
#endif
