// Snake and the depthwise convolution, on whichever vectors kernels_template.h was given.
// Tokens are a multiple of MAX_LANES wide.

// The square of a sine repeats every half turn, so a polynomial need only span a quarter turn each way.
INLINE void snake_at(const float *x, const float *half_turns, const float *gains, float *out, const int count) {
  static const float terms[] = {-0.598292145f, 2.55007766f, -5.16771009f, 3.14159264f};  // sin(pi r) / r
  vec r[SIDE_BY_SIDE], square[SIDE_BY_SIDE], p[SIDE_BY_SIDE];
  EACH(v) r[v] = ROUNDER - horner(load(x + v * LANES), load(half_turns + v * LANES), ROUNDER);
  EACH(v) r[v] = vfma(load(x + v * LANES), load(half_turns + v * LANES), r[v]);
  EACH(v) square[v] = r[v] * r[v], p[v] = splat(0.0776593803f);
  UNROLLED for (int term = 0; term < 4; term++) EACH(v) p[v] = horner(p[v], square[v], terms[term]);
  EACH(v) store(out + v * LANES, vfma(p[v] * p[v], square[v] * load(gains + v * LANES), load(x + v * LANES)));
}

static TARGET void snake(const float *x, size_t tokens, size_t width, const float *half_turns, const float *gains, float *out) {
  for (; tokens > 0; tokens--, x += width, out += width) {
    size_t c = 0;
    for (; c + SIDE_BY_SIDE * LANES <= width; c += SIDE_BY_SIDE * LANES)
      snake_at(x + c, half_turns + c, gains + c, out + c, SIDE_BY_SIDE);
    for (; c < width; c += LANES) snake_at(x + c, half_turns + c, gains + c, out + c, 1);
  }
}

// `count` tokens share each load of the weights.
INLINE void depthwise_tokens(const Depthwise d, const float *x, float *out, const int count) {
  enum { VECTORS = (int)LANES < (int)MAX_LANES ? 2 : 1 };
  for (size_t c = 0; c < d.width; c += VECTORS * LANES) {
    vec sums[SIDE_BY_SIDE][VECTORS];
    EACH(t) UNROLLED for (int v = 0; v < VECTORS; v++) sums[t][v] = load(d.biases + c + v * LANES);
    const float *weights = d.weights + c, *from = x + c;
    for (size_t tap = 0; tap < d.taps; tap++, weights += d.width, from += d.dilation * d.width)
      EACH(t) UNROLLED for (int v = 0; v < VECTORS; v++)
        sums[t][v] = vfma(load(from + t * d.width + v * LANES), load(weights + v * LANES), sums[t][v]);
    EACH(t) UNROLLED for (int v = 0; v < VECTORS; v++) store(out + t * d.width + c + v * LANES, sums[t][v]);
  }
}

static TARGET void depthwise(const Depthwise *d, const float *x, size_t tokens, float *out) {
  size_t t = 0;
  for (; t + SIDE_BY_SIDE <= tokens; t += SIDE_BY_SIDE) depthwise_tokens(*d, x + t * d->width, out + t * d->width, SIDE_BY_SIDE);
  for (; t < tokens; t++) depthwise_tokens(*d, x + t * d->width, out + t * d->width, 1);
}
