// Chooses the kernels for the CPU that is running.

#define _DARWIN_C_SOURCE  // for sysctl.h

#include <string.h>

#include "kernels.h"
#include "tonewire.h"

extern const Kernels tw_kernels_generic, tw_kernels_avx2, tw_kernels_avx512, tw_kernels_avx512_vnni,
    tw_kernels_neon, tw_kernels_neon_dot, tw_kernels_wasm;

#define HAS_ALL(word, bits) (((word) & (bits)) == (bits))

#if defined(__x86_64__)
#include <cpuid.h>

static bool is_amd(void) {
  unsigned a, b, c, d;
  return __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx;
}

// Fastest first. The operating system must also save the wide registers, which XCR0 tells.
static size_t x86_kernels(const Kernels **found) {
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !HAS_ALL(c, bit_OSXSAVE | bit_FMA | bit_F16C)) return 0;
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
  const bool avx2 = HAS_ALL(saved, 0x6) && HAS_ALL(b, bit_AVX2);
  const bool avx512 = HAS_ALL(saved, 0xe6) && HAS_ALL(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  size_t count = 0;
  if (avx512 && HAS_ALL(c, bit_AVX512VNNI)) found[count++] = &tw_kernels_avx512_vnni;
  if (avx512) found[count++] = &tw_kernels_avx512;
  if (avx2) found[count++] = &tw_kernels_avx2;
  return count;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static bool has_dot_and_fp16(void) {
  const unsigned long asimdhp = 1 << 10, asimddp = 1 << 20;
  return HAS_ALL(getauxval(AT_HWCAP), asimdhp | asimddp);
}

#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

static bool has_dot_and_fp16(void) {  // Apple's chips had float16 first
  int has = 0;
  size_t size = sizeof has;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &has, &size, NULL, 0) == 0 && has;
}

#elif defined(__aarch64__)
static bool has_dot_and_fp16(void) { return false; }
#endif

const Kernels *tw_find_kernels(const char *isa) {
  const Kernels *found[4];
  size_t count = 0;
#if defined(__x86_64__)
  count = x86_kernels(found);
#elif defined(__aarch64__)
  if (has_dot_and_fp16()) found[count++] = &tw_kernels_neon_dot;
  found[count++] = &tw_kernels_neon;
#endif
#if defined(__wasm_simd128__)
  found[count++] = &tw_kernels_wasm;  // a module with SIMD in it loads only where that runs
#else
  found[count++] = &tw_kernels_generic;
#endif
  for (size_t i = 0; i < count; i++) {
    const char *name = found[i]->name;
    const bool any_avx512 = isa && !strcmp(isa, "avx512") && !strncmp(name, isa, strlen(isa));
    if (!isa || any_avx512 || !strcmp(name, isa)) return found[i];
  }
  return NULL;
}

bool tw_halves_are_free(void) {
#if defined(__x86_64__)
  return is_amd();
#else
  return false;
#endif
}

const char *tw_isa(const char *isa) {
  const Kernels *kernels = tw_find_kernels(isa);
  return kernels ? kernels->name : NULL;
}
