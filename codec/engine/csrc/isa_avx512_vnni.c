// AVX-512 with integer dot products, as on Cascade Lake, Zen 4 and later.

#if defined(__x86_64__)
#define KERNELS tw_kernels_avx512_vnni
#define ISA_NAME "avx512vnni"
#define EXTENSIONS ",avx512vnni"
#define HAS_VNNI
#include "isa_avx512.h"
#endif
