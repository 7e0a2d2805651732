// 64-bit ARM with int8 dot products and float16 arithmetic: Graviton 2, Apple's chips, a Raspberry Pi 5
// and all that came after. They are in assembly, so that the build needs no flags for the CPU.

#if defined(__aarch64__)
#define KERNELS tw_kernels_neon_dot
#define ISA_NAME "neondot"
#if defined(__clang__)
#define TARGET __attribute__((target("dotprod,fullfp16")))
#else
#define TARGET
#endif
#include "isa_neon.h"

#if defined(__clang__) || (defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC))
#define EXTENDED ""
#else
#define EXTENDED ".arch armv8.2-a+dotprod+fp16\n"
#endif

#define READS_ONE_LANE(storage) (!tw_has_pairs(storage))

INLINE words dot_int8(words sums, words a, words b) {
  __asm__ volatile(EXTENDED "sdot %0.4s, %2.16b, %1.4b[0]" : "+w"(sums) : "w"(a), "w"(b));
  return sums;
}

// These cores multiply 16-bit integers at half the speed of float32, and float16 at twice that speed.
// So a pair is held as two float16s, each its integer / 2048, which is exact for weights of 12 bits. The
// activations and the sums round by about as much. Weights of 16 bits are multiplied as float32.
#define HAS_OWN_PAIRS 1

INLINE words pairs_of(words integers) {
  __asm__(EXTENDED "scvtf %0.8h, %0.8h, #11" : "+w"(integers));
  return integers;
}

INLINE void store_pairs(void *to, vec x) { store_halves(to, x * (1.0f / 2048)); }

INLINE words dot_pairs(words sums, words a, words b) {
  __asm__ volatile(EXTENDED "fmla %0.8h, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
  return sums;
}

INLINE vec pair_sums_to_float(words sums) {
  const float16x8_t halves = (float16x8_t)sums;
  return vpaddq_f32(vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)) * (2048.0f * 2048);
}

// A conversion is slow, so the field becomes the low bits of 1024, whose last place is worth 1.
INLINE words multiplied_fields(words packed, words multipliers, const int bits, const int field) {
  const uint16x8_t middle = vdupq_n_u16(0x6400 + (1 << (bits - 1)));
  words x = (words)(((uint16x8_t)packed >> bits * field & vdupq_n_u16((1 << bits) - 1)) ^ middle);
  __asm__(EXTENDED "fsub %0.8h, %0.8h, %1.8h\nfmul %0.8h, %0.8h, %2.8h" : "+&w"(x) : "w"(middle), "w"(multipliers));
  return x;
}

#include "kernels_template.h"
#endif
