// Loads, reductions and elementary functions, on whichever vectors kernels_template.h was given.

// Adding this to a float under 2^22 rounds it to an integer, which is then its low bits.
#define ROUNDER 12582912.0f

INLINE vec load(const void *from) {
  vec x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINE void store(void *to, vec x) { memcpy(to, &x, sizeof x); }
INLINE vec as_floats(words x) { return load(&x); }
INLINE vec splat(float x) { return x - (vec){0}; }

INLINE words as_words(vec x) {
  words bits;
  memcpy(&bits, &x, sizeof x);
  return bits;
}

INLINE words splat_word(const void *from) {
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return word + (words){0};
}

INLINE float lane_sum(vec x) {
  float lanes[LANES];
  store(lanes, x);
  _Pragma("GCC unroll 4") for (int half = LANES / 2; half; half /= 2)
    for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
  return lanes[0];
}

INLINE float lane_max(vec x) {
  float lanes[LANES];
  store(lanes, x);
  _Pragma("GCC unroll 4") for (int half = LANES / 2; half; half /= 2)
    for (int i = 0; i < half; i++) lanes[i] = MAX(lanes[i], lanes[i + half]);
  return lanes[0];
}

INLINE vec vabs(vec x) { return as_floats(as_words(x) & 0x7fffffffu); }
INLINE vec horner(vec p, vec x, float coefficient) { return vfma(p, x, splat(coefficient)); }

// To two units in the last place. The floor keeps results, and products with them, from becoming
// denormal, which is slow. It is also right for positive x up to 88.
INLINE vec exp_of_negative(vec x) {
  x = vmax(x, splat(-60));
  const vec shifted = horner(x, splat(1.44269504f), ROUNDER);
  const vec twos = shifted - ROUNDER;
  const vec r = vfma(twos, splat(2.12194440e-4f), vfma(twos, splat(-0.693359375f), x));  // ln 2
  vec p = horner(splat(1.39485811e-3f), r, 8.37512589e-3f);
  p = horner(horner(p, r, 4.16662183e-2f), r, 1.66664155e-1f);
  p = horner(horner(horner(p, r, 0.5f), r, 1), r, 1);
  return as_floats(as_words(p) + (as_words(shifted) << 23));
}

INLINE vec vexp(vec x) { return exp_of_negative(vmin(x, splat(88))); }
INLINE vec velu(vec x) { return vmax(x, exp_of_negative(vmin(x, splat(0))) - 1.0f); }

// For positive x: with x = 2^e m and m near 1, log m is 2 artanh((m - 1) / (m + 1)).
INLINE vec vlog(vec x) {
  const uint32_t root_half = 0x3f3504f3;
  const words bits = as_words(x) + (0x3f800000 - root_half);
  const vec exponent = signed_to_float(bits >> 23) - 127.0f;
  const vec m = as_floats((bits & 0x007fffff) + root_half);
  const vec s = (m - 1.0f) / (m + 1.0f);
  const vec square = s * s;
  vec p = horner(horner(splat(2.0f / 9), square, 2.0f / 7), square, 2.0f / 5);
  p = horner(horner(p, square, 2.0f / 3), square, 2);
  return vfma(exponent, splat(0.693147181f), s * p);
}

// The eighth root of the normal tail is nearly a polynomial. This fit makes GELU good to 1.1e-7.
INLINE vec vgelu(vec x) {
  const vec size = vmin(splat(5.5f), vabs(x));
  vec p = horner(horner(splat(-2.92132029e-7f), size, 7.42224165e-6f), size, -5.990098e-5f);
  p = horner(horner(horner(p, size, 3.31266492e-5f), size, 1.50653615e-3f), size, -6.74263341e-4f);
  p = horner(horner(horner(p, size, -3.19267511e-2f), size, -9.14577767e-2f), size, 0.917004049f);
  p *= p;
  p *= p;
  return vfma(-size * p, p, vmax(x, splat(0)));
}
