// x86-64 with AVX-512. Two files include this, with and without its extension for dot products.

#include <immintrin.h>
#include <stdint.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma" EXTENSIONS)))
#define INLINE static inline __attribute__((always_inline)) TARGET
#define HAS_HALVES 1
enum { LANES = 16, TILE_ROWS = 6, TILE_VECTORS = 4 };

typedef float vec __attribute__((vector_size(64)));
typedef uint32_t words __attribute__((vector_size(64)));

INLINE vec vfma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vmax(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec signed_to_float(words x) { return _mm512_cvtepi32_ps((__m512i)x); }
INLINE vec load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE void store_halves(void *to, vec x) { _mm256_storeu_si256(to, _mm512_cvtps_ph(x, 0)); }
INLINE void store_pairs(void *to, vec x) { _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(x))); }

#ifdef HAS_VNNI
#define INT8_OFFSET 128
// In assembly, because around the intrinsics GCC copies each sum twice and spills registers.
INLINE words dot_int8(words sums, words a, words b) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
INLINE words dot_int16(words sums, words a, words b) {
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
#else
#define INT8_OFFSET 0
// In assembly, or GCC would reorder a tile's sums and run out of registers.
INLINE words add_to(words sums, __m512i x) {
  __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(x));
  return sums;
}
INLINE words dot_int16(words sums, words a, words b) {
  return add_to(sums, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}
// As with AVX2, b's signs move to a.
INLINE words dot_int8(words sums, words a, words b) {
  const __mmask64 negative = _mm512_movepi8_mask((__m512i)b);
  const __m512i signed_a = _mm512_mask_sub_epi8((__m512i)a, negative, (__m512i){0}, (__m512i)a);
  const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8((__m512i)b), signed_a);
  return add_to(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}
#endif

#include "kernels_template.h"
