// The kernels with AVX-512's sizes and dot products, in plain C, so that any CPU can check their
// indexing. A build has this in place of isa_generic.c, whose name it takes.

#include <stdint.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wpsabi"

#define KERNELS tw_kernels_generic
#define ISA_NAME "generic"
#define TARGET
#define INLINE static inline
#define INT8_OFFSET 128
#define HAS_HALVES 1
enum { LANES = 16, TILE_ROWS = 6, TILE_VECTORS = 4 };

typedef float vec __attribute__((vector_size(64)));
typedef uint32_t words __attribute__((vector_size(64)));
typedef int32_t signed_words __attribute__((vector_size(64)));

INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec choose(signed_words mask, vec a, vec b) { return (vec)((mask & (signed_words)a) | (~mask & (signed_words)b)); }
INLINE vec vmax(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vmin(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec signed_to_float(words x) { return __builtin_convertvector((signed_words)x, vec); }

// A float16 is a float32 with a narrower exponent, which is 112 less.
INLINE vec load_halves(const void *from) {
  uint16_t __attribute__((vector_size(32))) halves;
  memcpy(&halves, from, sizeof halves);
  const words bits = __builtin_convertvector(halves, words);
  return (vec)(bits >> 15 << 31 | (bits & 0x7fff) << 13) * 0x1p112f;
}

INLINE void store_halves(void *to, vec x) {
  const words bits = (words)(x * 0x1p-112f);
  for (int i = 0; i < LANES; i++) ((uint16_t *)to)[i] = bits[i] >> 31 << 15 | ((bits[i] & 0x7fffffff) + 0x1000) >> 13;
}

INLINE words signed_field(words x, int first_bit, int bits) { return (words)((signed_words)(x << (32 - bits - first_bit)) >> (32 - bits)); }

INLINE words dot_int8(words sums, words a, words b) {
  for (int bit = 0; bit < 32; bit += 8) sums += (a >> bit & 255) * signed_field(b, bit, 8);
  return sums;
}

INLINE words dot_int16(words sums, words a, words b) {
  return sums + signed_field(a, 0, 16) * signed_field(b, 0, 16) + signed_field(a, 16, 16) * signed_field(b, 16, 16);
}

INLINE void store_pairs(void *to, vec x) {
  for (int i = 0; i < LANES; i++) ((uint16_t *)to)[i] = ((words)(x + 0x1.8p23f))[i];
}

#include "kernels_template.h"
