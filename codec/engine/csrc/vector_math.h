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

// These polynomials are long chains, of which a core overlaps only those that lie close together in
// the code. So they take `count` vectors, SIDE_BY_SIDE at most, through each step in turn.
enum { SIDE_BY_SIDE = 4 };
#define EACH(i) UNROLLED for (int i = 0; i < count; i++)

// To two units in the last place. The floor keeps results, and products with them, from becoming
// denormal, which is slow. It is also right for positive x up to 88.
INLINE void exp_of_negatives(vec *x, const int count) {
  vec shifted[SIDE_BY_SIDE], p[SIDE_BY_SIDE];
  EACH(i) x[i] = vmax(x[i], splat(-60));
  EACH(i) shifted[i] = horner(x[i], splat(1.44269504f), ROUNDER);
  EACH(i) x[i] = vfma(shifted[i] - ROUNDER, splat(-0.693359375f), x[i]);  // ln 2, in two parts
  EACH(i) x[i] = vfma(shifted[i] - ROUNDER, splat(2.12194440e-4f), x[i]);
  EACH(i) p[i] = horner(splat(1.39485811e-3f), x[i], 8.37512589e-3f);
  EACH(i) p[i] = horner(p[i], x[i], 4.16662183e-2f);
  EACH(i) p[i] = horner(p[i], x[i], 1.66664155e-1f);
  EACH(i) p[i] = horner(p[i], x[i], 0.5f);
  EACH(i) p[i] = horner(p[i], x[i], 1);
  EACH(i) p[i] = horner(p[i], x[i], 1);
  EACH(i) x[i] = as_floats(as_words(p[i]) + (as_words(shifted[i]) << 23));
}

INLINE void exps(vec *x, const int count) {
  EACH(i) x[i] = vmin(x[i], splat(88));
  exp_of_negatives(x, count);
}

INLINE void elus(vec *x, const int count) {
  vec below[SIDE_BY_SIDE];
  EACH(i) below[i] = vmin(x[i], splat(0));
  exp_of_negatives(below, count);
  EACH(i) x[i] = vmax(x[i], below[i] - 1.0f);
}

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

INLINE void logs(vec *x, const int count) { EACH(i) x[i] = vlog(x[i]); }

// The eighth root of the normal tail is nearly a polynomial. This fit makes GELU good to 1.1e-7.
INLINE void gelus(vec *x, const int count) {
  static const float terms[] = {7.42224165e-6f, -5.990098e-5f,   3.31266492e-5f,  1.50653615e-3f,
                                -6.74263341e-4f, -3.19267511e-2f, -9.14577767e-2f, 0.917004049f};
  vec size[SIDE_BY_SIDE], p[SIDE_BY_SIDE];
  EACH(i) size[i] = vmin(splat(5.5f), vabs(x[i])), p[i] = splat(-2.92132029e-7f);
  UNROLLED for (int term = 0; term < 8; term++) EACH(i) p[i] = horner(p[i], size[i], terms[term]);
  EACH(i) p[i] *= p[i];
  EACH(i) p[i] *= p[i];
  EACH(i) x[i] = vfma(-size[i] * p[i], p[i], vmax(x[i], splat(0)));
}

INLINE void activate(vec *x, const int count, Activation activation) {
  if (activation == GELU) gelus(x, count);
  if (activation == ELU) elus(x, count);
}
