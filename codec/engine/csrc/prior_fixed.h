// The prior's basic operations. They have the names that they have in docs/prior.md.

#ifndef TW_PRIOR_FIXED_H
#define TW_PRIOR_FIXED_H

#include "prior_program.h"

// Vectors that last for one call, so that a stream holds none of them. Each fits the widest.
typedef struct {
  const tw_prior *prior;
  int64_t *x, *normal, *wide, *out, *counts;
  int64_t *sums;  // what the past, and this frame's codes so far, say of the next code
  double *operand, *products;
  int32_t *rest, *short_sums;
  int16_t *digits;
} Work;

static inline int64_t bound(int64_t x) { return MIN(MAX(x, -LIMIT), LIMIT); }
static inline int64_t rescale(int64_t x) { return (x + ONE / 2) >> BITS; }
static inline int64_t floor_divide(int64_t x, int64_t positive) { return x / positive - (x % positive < 0); }

// Release it with free(). NULL if there is no memory.
Work *tw_exact_work(const tw_prior *p);
void tw_exact_operand(Work *w, const int64_t *x, size_t count);
// The operand's first `count` values against panels of `count` rows, into `products`.
void tw_exact_panels(Work *w, const int32_t *panels, size_t count, size_t outputs);
// The matrix times the bounded `x`, into `products`.
void tw_exact_multiply(Work *w, const ExactMatrix *m, const int64_t *x);
void tw_exact_linear(Work *w, const ExactMatrix *m, const int64_t *x, int64_t *out, bool add);
void tw_exact_norm(const Norm *n, const int64_t *x, size_t width, int64_t *out);
// Adds its result to `x`, which is also its input.
void tw_exact_feed_forward(Work *w, const FeedForward *f);
// A softmax before its division, in place, plus `floor`. Returns the sum.
int64_t tw_exact_exponentials(const tw_prior *p, int64_t *logits, size_t count, int64_t floor);

#endif
