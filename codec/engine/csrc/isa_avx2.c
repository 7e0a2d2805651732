// x86-64 with AVX2, FMA and F16C.

#if defined(__x86_64__)
#include <immintrin.h>
#include <stdint.h>

#define KERNELS tw_kernels_avx2
#define ISA_NAME "avx2"
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline)) TARGET
#define INT8_OFFSET 0
#define HAS_HALVES 1
enum { LANES = 8, TILE_ROWS = 6, TILE_VECTORS = 2 };

typedef float vec __attribute__((vector_size(32)));
typedef uint32_t words __attribute__((vector_size(32)));

INLINE vec vfma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vmax(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec signed_to_float(words x) { return _mm256_cvtepi32_ps((__m256i)x); }
INLINE vec load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void store_halves(void *to, vec x) { _mm_storeu_si128(to, _mm256_cvtps_ph(x, 0)); }

INLINE void store_pairs(void *to, vec x) {
  const __m256i integers = _mm256_cvtps_epi32(x);
  _mm_storeu_si128(to, _mm_packs_epi32(_mm256_castsi256_si128(integers), _mm256_extracti128_si256(integers, 1)));
}

// In assembly, so that a tile's sums stay where they are. GCC would reorder them and run out of registers.
#define add_product add_product
INLINE vec add_product(vec sums, vec a, vec b) {
  __asm__("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

INLINE words add_to(words sums, __m256i x) {
  __asm__("vpaddd %1, %0, %0" : "+x"(sums) : "x"(x));
  return sums;
}

// The instruction wants one side unsigned, so b's signs move to a. Values within ±127 cannot
// saturate its 16-bit sums.
INLINE words dot_int8(words sums, words a, words b) {
  const __m256i signed_a = _mm256_sign_epi8((__m256i)a, (__m256i)b);
  const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)b), signed_a);
  return add_to(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

INLINE words dot_int16(words sums, words a, words b) {
  return add_to(sums, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

#include "kernels_template.h"
#endif
