// The prior's basic operations. They mirror codec/prior/fixed.py.

#include "prior_fixed.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Work *tw_exact_work(const tw_prior *p) {
  const size_t header = ROUND_UP(sizeof(Work), 64);
  const size_t size = ROUND_UP(p->widest, EXACT_PANEL);
  Work *w = malloc(header + size * (6 * sizeof *w->x + 2 * sizeof *w->operand + 2 * sizeof *w->rest + sizeof *w->digits));
  if (!w) return NULL;
  w->prior = p;
  int64_t *space = (int64_t *)((char *)w + header);
  int64_t **vectors[] = {&w->x, &w->normal, &w->wide, &w->out, &w->counts, &w->sums};
  for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++, space += size) *vectors[i] = space;
  w->operand = (double *)space;
  w->products = w->operand + size;
  w->rest = (int32_t *)(w->products + size);
  w->short_sums = w->rest + size;
  w->digits = memset(w->short_sums + size, 0, size * sizeof *w->digits);  // an odd count reads one more
  return w;
}

void tw_exact_operand(Work *w, const int64_t *x, size_t count) {
  for (size_t i = 0; i < count; i++) w->operand[i] = (int32_t)bound(x[i]);
}

void tw_exact_panels(Work *w, const int32_t *panels, size_t count, size_t outputs) {
  for (size_t c = 0; c < outputs; c += EXACT_PANEL)
    w->prior->kernels->exact_product(w->operand, count, panels + c * count, EXACT_PANEL, EXACT_PANEL, w->products + c);
}

// Moves the high bits of `rest` into `digits`, and returns how many low ones stay. It takes as many
// as 16 bits hold, and as the Cauchy-Schwarz inequality shows to keep each sum within 32.
static int take_digits(Work *w, const ExactMatrix *m) {
  int32_t *restrict rest = w->rest;
  int16_t *restrict digits = w->digits;
  const size_t count = m->inputs;
  int32_t largest = 0;
  int64_t squares = 0;
  for (size_t i = 0; i < count; i++) {
    largest = MAX(largest, abs(rest[i]));
    squares += (int64_t)rest[i] * rest[i];
  }
  const int64_t most = (int64_t)(sqrt((double)squares) * m->longest);
  int shift = 0;
  while (largest >> shift > INT16_MAX || most >> shift > INT32_MAX - ONE) shift++;
  for (size_t i = 0; i < count; i++) {
    const int32_t digit = rest[i] < 0 ? -(-rest[i] >> shift) : rest[i] >> shift;
    digits[i] = (int16_t)digit;
    rest[i] -= digit * (1 << shift);
  }
  return shift;
}

void tw_exact_multiply(Work *w, const ExactMatrix *m, const int64_t *x) {
  if (m->panels) {
    tw_exact_operand(w, x, m->inputs);
    tw_exact_panels(w, m->panels, m->inputs, m->outputs);
    return;
  }
  for (size_t i = 0; i < m->inputs; i++) w->rest[i] = (int32_t)bound(x[i]);
  memset(w->products, 0, m->outputs * sizeof(double));
  int shift;
  do {
    shift = take_digits(w, m);
    w->prior->kernels->short_product(w->digits, (m->inputs + 1) / 2, m->pairs, m->outputs, w->short_sums);
    for (size_t c = 0; c < m->outputs; c++) w->products[c] += w->short_sums[c] * (double)(1 << shift);
  } while (shift);
}

// Nearly always `x` fits in `digits` whole, by the same two tests. If so, this puts it there.
static bool take_whole(Work *w, const ExactMatrix *m, const int64_t *x) {
  int16_t *restrict digits = w->digits;
  const size_t count = m->inputs;
  uint64_t high_bits = 0;
  for (size_t i = 0; i < count; i++) {
    high_bits |= (uint64_t)(x[i] - INT16_MIN) >> 16;
    digits[i] = (int16_t)x[i];
  }
  uint64_t squares = 0;
  for (size_t i = 0; i < count; i++) squares += (uint32_t)(digits[i] * digits[i]);
  return !high_bits && sqrt((double)squares) * m->longest <= INT32_MAX - ONE;
}

void tw_exact_linear(Work *w, const ExactMatrix *m, const int64_t *x, int64_t *out, bool add) {
  const size_t outputs = m->outputs;
  if (m->pairs && take_whole(w, m, x)) {
    const int32_t *sums = w->short_sums;
    w->prior->kernels->short_product(w->digits, (m->inputs + 1) / 2, m->pairs, outputs, w->short_sums);
    for (size_t c = 0; c < outputs; c++) out[c] = ((sums[c] + ONE / 2) >> BITS) + (add ? out[c] : 0);
    return;
  }
  tw_exact_multiply(w, m, x);
  for (size_t c = 0; c < outputs; c++) out[c] = rescale((int64_t)w->products[c]) + (add ? out[c] : 0);
}

void tw_exact_norm(const Norm *n, const int64_t *x, size_t width, int64_t *out) {
  int64_t sum = 0;
  for (size_t i = 0; i < width; i++) sum += out[i] = bound(x[i]);
  const int64_t mean = floor_divide(sum, width);
  int64_t squares = 0;
  for (size_t i = 0; i < width; i++) squares += (out[i] - mean) * (out[i] - mean);
  const int64_t deviation = (int64_t)sqrt((double)(squares / (int64_t)width + 168));
  for (size_t i = 0; i < width; i++) out[i] = floor_divide((out[i] - mean) * n->gain[i], deviation) + n->bias[i];
}

void tw_exact_feed_forward(Work *w, const FeedForward *f) {
  tw_exact_norm(&f->norm, w->x, f->up.inputs, w->normal);
  tw_exact_linear(w, &f->up, w->normal, w->wide, false);
  for (size_t i = 0; i < f->up.outputs; i++) {
    const int64_t step = MIN(MAX((w->wide[i] >> 4) + GELU_STEPS / 2, 0), GELU_STEPS - 1);
    w->wide[i] = rescale(w->wide[i] * w->prior->gelu_table[step]);
  }
  tw_exact_linear(w, &f->down, w->wide, w->x, true);
}

int64_t tw_exact_exponentials(const tw_prior *p, int64_t *logits, size_t count, int64_t floor) {
  int64_t top = INT64_MIN;
  for (size_t i = 0; i < count; i++) top = MAX(top, logits[i]);
  int64_t total = 0;
  for (size_t i = 0; i < count; i++) total += logits[i] = p->exp_table[MIN((top - logits[i]) >> 6, EXP_STEPS - 1)] + floor;
  return total;
}
