// 64-bit ARM, which always has NEON. Its int8 dot product is used if the build may assume it.

#if defined(__aarch64__)
#include <arm_neon.h>

#define KERNELS tw_kernels_neon
#define ISA_NAME "neon"
#define TARGET
#define INLINE static inline __attribute__((always_inline))
#define INT8_OFFSET 0
#define HAS_HALVES 1
enum { LANES = 4, TILE_ROWS = 5, TILE_VECTORS = 4 };

typedef float32x4_t vec;
typedef uint32x4_t words;

INLINE vec vfma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vmax(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vmin(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec signed_to_float(words x) { return vcvtq_f32_s32((int32x4_t)x); }
INLINE vec load_halves(const void *from) { return vcvt_f32_f16((float16x4_t)vld1_u16(from)); }
INLINE void store_halves(void *to, vec x) { vst1_u16(to, (uint16x4_t)vcvt_f16_f32(x)); }

INLINE words dot_int8(words sums, words a, words b) {
#ifdef __ARM_FEATURE_DOTPROD
  return (words)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
#else
  const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
  const int16x8_t high = vmull_high_s8((int8x16_t)a, (int8x16_t)b);
  return (words)vpadalq_s16((int32x4_t)sums, vpaddq_s16(low, high));
#endif
}

INLINE words dot_int16(words sums, words a, words b) {
  const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
  return sums + (words)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

#include "kernels_template.h"
#endif
