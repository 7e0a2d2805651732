// WebAssembly with its 128-bit SIMD, which has neither fused multiply-adds nor float16.

#if defined(__wasm_simd128__)
#include <wasm_simd128.h>

#define KERNELS tw_kernels_wasm
#define ISA_NAME "wasm"
#define TARGET
#define INLINE static inline __attribute__((always_inline))
#define INT8_OFFSET 0
#define MOST_WORDS_IN_TURN 1  // it cannot prefetch, and V8 runs out of registers in a longer loop
enum { LANES = 4, TILE_ROWS = 2, TILE_VECTORS = 4 };

typedef float vec __attribute__((vector_size(16)));
typedef uint32_t words __attribute__((vector_size(16)));

INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vmax(vec a, vec b) { return (vec)wasm_f32x4_pmax((v128_t)a, (v128_t)b); }
INLINE vec vmin(vec a, vec b) { return (vec)wasm_f32x4_pmin((v128_t)a, (v128_t)b); }
INLINE vec signed_to_float(words x) { return (vec)wasm_f32x4_convert_i32x4((v128_t)x); }

INLINE void store_pairs(void *to, vec x) {
  const v128_t rounded = (v128_t)(x + 0x1.8p23f);  // its low bits are now the nearest integer
  wasm_v128_store64_lane(to, wasm_i16x8_shuffle(rounded, rounded, 0, 2, 4, 6, 0, 2, 4, 6), 0);
}

// Shifts widen the even and the odd bytes in place, so each column stays in its own lane.
INLINE v128_t odd_bytes(words x) { return wasm_i16x8_shr((v128_t)x, 8); }
INLINE v128_t even_bytes(words x) { return wasm_i16x8_shr(wasm_i16x8_shl((v128_t)x, 8), 8); }

INLINE words dot_int8(words sums, words a, words b) {
  sums += (words)wasm_i32x4_dot_i16x8(even_bytes(a), even_bytes(b));
  return sums + (words)wasm_i32x4_dot_i16x8(odd_bytes(a), odd_bytes(b));
}

INLINE words dot_int16(words sums, words a, words b) {
  return sums + (words)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
}

#include "kernels_template.h"
#endif
