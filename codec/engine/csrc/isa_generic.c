// Plain C, for any CPU: a vector is one float.

#include <math.h>
#include <stdint.h>
#include <string.h>

#define KERNELS tw_kernels_generic
#define ISA_NAME "generic"
#define TARGET
#define INLINE static inline __attribute__((always_inline))
#define INT8_OFFSET 0
enum { LANES = 1, TILE_ROWS = 2, TILE_VECTORS = 4 };

typedef float vec;
typedef uint32_t words;

INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vmax(vec a, vec b) { return a > b ? a : b; }
INLINE vec vmin(vec a, vec b) { return a < b ? a : b; }
INLINE vec signed_to_float(words x) { return (float)(int32_t)x; }

INLINE void store_pairs(void *to, vec x) {
  const int16_t integer = (int16_t)lrintf(x);
  memcpy(to, &integer, sizeof integer);
}

INLINE words dot_int8(words sums, words a, words b) {
  for (int shift = 0; shift < 32; shift += 8) sums += (int8_t)(a >> shift) * (int8_t)(b >> shift);
  return sums;
}

INLINE words dot_int16(words sums, words a, words b) {
  return sums + (int16_t)a * (int16_t)b + (int16_t)(a >> 16) * (int16_t)(b >> 16);
}

#include "kernels_template.h"
