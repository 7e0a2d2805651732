// 64-bit ARM with no extensions, as on a Cortex-A53 or A72.

#if defined(__aarch64__)
#define KERNELS tw_kernels_neon
#define ISA_NAME "neon"
#define TARGET
#include "isa_neon.h"

#define READS_ONE_LANE(storage) (storage != INT8)

INLINE void store_pairs(void *to, vec x) { vst1_u8(to, (uint8x8_t)vmovn_s32(vcvtnq_s32_f32(x))); }

INLINE words dot_int8(words sums, words a, words b) {
  const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
  const int16x8_t high = vmull_high_s8((int8x16_t)a, (int8x16_t)b);
  __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sums) : "w"(vpaddq_s16(low, high)));
  return sums;
}

#include "kernels_template.h"
#endif
