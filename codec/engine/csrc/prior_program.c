// Loads a prior. Its limits are those under which every sum is exact.

#include <string.h>

#include "prior.h"

enum { MAX_WIDTH = 8192, MAX_WEIGHT = 32767, MAX_FEATURE = 1 << 18 };

static const int32_t *read_values(Loader *loader, size_t count, int32_t low, int32_t high) {
  const int32_t *values = tw_read_array(loader, count);
  for (size_t i = 0; values && i < count; i++) tw_require(loader, low <= values[i] && values[i] <= high);
  return values;
}

static const int32_t *read_weights(Loader *loader, size_t count) {
  return read_values(loader, count, -MAX_WEIGHT, MAX_WEIGHT);
}

static ExactMatrix read_matrix(Loader *loader, tw_prior *prior, size_t inputs, size_t outputs, int32_t most) {
  const uint8_t *stored = tw_read_tensor(loader, (uint64_t)4 * outputs * inputs);
  int32_t *panels = tw_allocate(loader, (uint64_t)4 * ROUND_UP(outputs, EXACT_PANEL) * inputs);
  for (size_t c = 0; panels && c < outputs; c++) {
    for (size_t i = 0; i < inputs; i++, stored += 4) {
      int32_t *weight = &panels[(c / EXACT_PANEL * inputs + i) * EXACT_PANEL + c % EXACT_PANEL];
      memcpy(weight, stored, 4);
      if (*weight < -most || *weight > most) tw_require(loader, false);
    }
  }
  prior->widest = MAX(prior->widest, MAX(inputs, outputs));
  return (ExactMatrix){inputs, outputs, panels};
}

static Norm read_norm(Loader *loader, size_t width) {
  const int32_t *gain = read_weights(loader, width);
  return (Norm){gain, read_weights(loader, width)};
}

static FeedForward read_feed_forward(Loader *loader, tw_prior *prior, size_t width) {
  const size_t inner = tw_read_word(loader, 1, MAX_WIDTH);
  FeedForward f = {.norm = read_norm(loader, width)};
  f.up = read_matrix(loader, prior, width, inner, MAX_WEIGHT);
  f.down = read_matrix(loader, prior, inner, width, MAX_WEIGHT);
  return f;
}

static void read_backbone(Loader *loader, tw_prior *p) {
  const size_t inputs = p->codebooks * p->code_width;
  p->start = read_weights(loader, inputs);
  p->input = read_matrix(loader, p, inputs, p->width, MAX_WEIGHT);
  p->layer_count = tw_read_word(loader, 1, MAX_PRIOR_LAYERS);
  for (PriorLayer *layer = p->layers; layer < p->layers + p->layer_count; layer++) {
    layer->norm = read_norm(loader, p->width);
    layer->in_proj = read_matrix(loader, p, p->width, 3 * p->width, MAX_WEIGHT);
    layer->out_proj = read_matrix(loader, p, p->width, p->width, MAX_WEIGHT);
    layer->feed_forward = read_feed_forward(loader, p, p->width);
  }
  p->out_norm = read_norm(loader, p->width);
  p->stop = read_matrix(loader, p, p->width, 1, MAX_WEIGHT);
  p->stop_bias = read_weights(loader, 1);
}

static void read_depth(Loader *loader, tw_prior *p) {
  const size_t features = p->code_width * (p->code_width + 3) / 2;
  p->context = read_matrix(loader, p, p->width, p->depth_width, MAX_WEIGHT);
  p->depth_layer_count = tw_read_word(loader, 1, MAX_PRIOR_LAYERS);
  for (size_t i = 0; i < p->depth_layer_count; i++)
    p->depth_layers[i] = read_feed_forward(loader, p, p->depth_width);
  for (size_t k = 0; k < p->codebooks; k++) {
    PriorBook *book = &p->books[k];
    book->place_bias = read_weights(loader, p->depth_width);
    book->said = read_matrix(loader, p, p->code_width, p->depth_width, MAX_WEIGHT);
    book->out = read_matrix(loader, p, p->depth_width, features + 1, MAX_WEIGHT);
    book->out_bias = read_weights(loader, features + 1);
    if (tw_read_word(loader, 0, k > 0)) {  // the same codebook again: one copy stays in the cache
      book->vectors = book[-1].vectors;
      book->features = book[-1].features;
    } else {
      book->vectors = read_weights(loader, CODEBOOK_SIZE * p->code_width);
      book->features = read_matrix(loader, p, features, CODEBOOK_SIZE, MAX_FEATURE);
    }
  }
}

static void read_prior(Loader *loader, tw_prior *p) {
  p->codebooks = tw_read_word(loader, 1, MAX_PRIOR_CODEBOOKS);
  p->code_width = tw_read_word(loader, 1, 64);
  p->head_width = tw_read_word(loader, 2, 256);
  p->heads = tw_read_word(loader, 1, MAX_WIDTH / p->head_width);
  p->width = p->heads * p->head_width;
  p->window = tw_read_word(loader, 2, 1024);
  p->depth_width = tw_read_word(loader, 1, MAX_WIDTH);
  p->query_scale = tw_read_word(loader, 0, 4096);
  p->exp_table = read_values(loader, EXP_STEPS, 0, 1 << 20);
  p->gelu_table = read_values(loader, GELU_STEPS, 0, 4096);
  p->cos_table = read_values(loader, TURN_STEPS, -4096, 4096);
  p->rope_speeds = read_values(loader, p->head_width / 2, 0, 1 << 30);
  tw_require(loader, p->head_width % 2 == 0 && p->exp_table && p->exp_table[0] > 0);
  read_backbone(loader, p);
  read_depth(loader, p);
}

tw_prior *tw_prior_new(const void *program, size_t bytes, const char *isa, tw_status *status) {
  Loader loader = tw_open_program(program, bytes, "TWEP", isa);
  tw_prior *prior = tw_allocate(&loader, sizeof(tw_prior));
  if (prior) read_prior(&loader, prior);
  if (!tw_close_program(&loader, status)) return NULL;
  prior->kernels = loader.kernels;
  prior->memory = loader.memory;
  return prior;
}

void tw_prior_free(tw_prior *prior) {
  if (prior) tw_free_chunks(prior->memory);
}
