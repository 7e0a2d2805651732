// What the prior's source files share: its weights, a stream's state, and the basic operations.
//
// A number is an integer in units of 1/4096. Stored files depend on every rounding, so the results
// must equal those of codec/prior/exact.py, to the bit.

#ifndef TW_PRIOR_H
#define TW_PRIOR_H

#include "loader.h"

enum { MAX_PRIOR_CODEBOOKS = 16, MAX_PRIOR_LAYERS = 64 };
enum { BITS = 12, ONE = 1 << BITS, LIMIT = 1 << 21, EXP_TOP = 1 << 20 };
enum { EXP_STEPS = 1024, GELU_STEPS = 4096, TURN_STEPS = 4096 };

// It has `pairs` if every weight fits in 16 bits, and otherwise `panels`.
typedef struct {
  size_t inputs, outputs;
  const int16_t *pairs;   // [outputs / EXACT_PANEL][inputs / 2][EXACT_PANEL][2]
  const int32_t *panels;  // [outputs / EXACT_PANEL][inputs][EXACT_PANEL]
  double longest;         // the greatest Euclidean length of an output's weights
} ExactMatrix;

typedef struct {
  const int32_t *gain, *bias;
} Norm;

typedef struct {
  Norm norm;
  ExactMatrix up, down;
} FeedForward;

typedef struct {
  Norm norm;
  ExactMatrix in_proj, out_proj;
  FeedForward feed_forward;
} TransformerLayer;

// A linear map of a blend of this frame with the last.
typedef struct {
  const int32_t *mix;  // this frame's share
  ExactMatrix matrix;
} Projection;

typedef struct {
  struct {
    Norm norm;
    Projection receptance, key, value;
    const int32_t *first, *decay;
    ExactMatrix out;
  } time;
  struct {
    Norm norm;
    Projection receptance, key;
    ExactMatrix out;
  } channel;
} RwkvLayer;

typedef struct {
  const int32_t *vectors;  // [codebook_size][code_width]
  const double *lengths;   // of the vectors
  const int32_t *place_bias, *out_bias;
  ExactMatrix said, out;
  ExactMatrix features;  // of each code; its first rows are the vectors
} PriorBook;

struct tw_prior {
  const Kernels *kernels;
  size_t codebooks, codebook_size, code_width, feature_width, width, depth_width;
  size_t layer_count, depth_layer_count;
  size_t widest;  // of any vector
  const int32_t *exp_table, *gelu_table, *start, *stop_bias;
  ExactMatrix input, stop, context;
  RwkvLayer *rwkv_layers;  // NULL where the backbone is the transformer below
  TransformerLayer *transformer_layers;
  size_t head_width, window;
  int64_t query_scale;
  const int32_t *cos_table, *rope_speeds;
  Norm out_norm;
  FeedForward depth_layers[MAX_PRIOR_LAYERS];
  PriorBook books[MAX_PRIOR_CODEBOOKS];
  Memory memory;
};

struct tw_prior_state {
  const tw_prior *prior;
  void *allocation;
  uint64_t steps;
  int32_t last[MAX_PRIOR_CODEBOOKS];  // the newest frame
  int64_t *hidden;                    // what the frames so far say of the next
  int32_t *memory;                    // the backbone's, right after `hidden`
};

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

// prior_fixed.c. The operations have the names that they have in docs/prior.md.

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

// prior_backbones.c

// How many values a stream's `memory` has. They start as zeros.
uint64_t tw_backbone_memory(const tw_prior *p);
// Takes `x` through the layers, as the stream's next frame.
void tw_backbone_step(Work *w, tw_prior_state *s);

#endif
