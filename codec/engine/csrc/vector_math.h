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

// The normal tail is formula 7.1.26 of Abramowitz and Stegun, which is good to 1e-7.
INLINE vec vgelu(vec x) {
  const vec size = vabs(x);
  const vec t = 1.0f / horner(size, splat(0.231641883f), 1);
  vec p = horner(horner(splat(0.5307027145f), t, -0.7265760135f), t, 0.7107068705f);
  p = horner(horner(p, t, -0.142248368f), t, 0.127414796f);
  return vmax(x, splat(0)) - size * p * t * exp_of_negative(x * x * -0.5f);
}
