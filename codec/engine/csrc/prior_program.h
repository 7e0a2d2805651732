// A loaded prior's weights.
//
// A number is an integer in units of 1/4096. Stored files depend on every rounding, so the results
// must equal those of codec/prior/exact.py, to the bit.

#ifndef TW_PRIOR_PROGRAM_H
#define TW_PRIOR_PROGRAM_H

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

#endif
