// Loads a prior. Its limits are those under which every sum is exact.

#include "prior_program.h"

#include <math.h>
#include <string.h>

enum { MAX_WIDTH = 8192, MAX_WEIGHT = 32767, MAX_FEATURE = 1 << 18 };

static const int32_t *read_values(Loader *loader, size_t count, int32_t low, int32_t high) {
  const int32_t *values = tw_read_array(loader, count);
  for (size_t i = 0; values && i < count; i++) tw_require(loader, low <= values[i] && values[i] <= high);
  return values;
}

static const int32_t *read_weights(Loader *loader, size_t count) {
  return read_values(loader, count, -MAX_WEIGHT, MAX_WEIGHT);
}

static int32_t weight_at(const uint8_t *stored, size_t index) {
  int32_t weight;
  memcpy(&weight, stored + 4 * index, 4);
  return weight;
}

static ExactMatrix read_matrix(Loader *loader, tw_prior *prior, size_t inputs, size_t outputs, int32_t most) {
  const uint8_t *stored = tw_read_tensor(loader, (uint64_t)4 * outputs * inputs);
  double largest = 0;
  double longest = 0;
  for (size_t c = 0; stored && c < outputs; c++) {
    double squares = 0;
    for (size_t i = 0; i < inputs; i++) {
      const double weight = weight_at(stored, c * inputs + i);
      largest = MAX(largest, fabs(weight));
      squares += weight * weight;
    }
    longest = MAX(longest, sqrt(squares));
  }
  tw_require(loader, largest <= most);

  const size_t rows = ROUND_UP(inputs, 2);
  const uint64_t count = (uint64_t)ROUND_UP(outputs, EXACT_PANEL) * rows;
  int16_t *pairs = largest <= INT16_MAX ? tw_constant(loader, 2 * count) : NULL;
  int32_t *panels = pairs ? NULL : tw_constant(loader, 4 * count);
  for (size_t c = 0; (pairs || panels) && c < outputs; c++) {
    const size_t panel = c / EXACT_PANEL;
    const size_t column = c % EXACT_PANEL;
    for (size_t i = 0; i < inputs; i++) {
      const int32_t weight = weight_at(stored, c * inputs + i);
      if (pairs) pairs[((panel * rows + i) / 2 * EXACT_PANEL + column) * 2 + i % 2] = (int16_t)weight;
      else panels[(panel * inputs + i) * EXACT_PANEL + column] = weight;
    }
  }
  prior->widest = MAX(prior->widest, MAX(inputs, outputs));
  return (ExactMatrix){inputs, outputs, pairs, panels, longest};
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

static void read_transformer(Loader *loader, tw_prior *p) {
  p->head_width = tw_read_word(loader, 2, 256);
  p->window = tw_read_word(loader, 2, 1024);
  p->query_scale = tw_read_word(loader, 0, ONE);
  p->cos_table = read_values(loader, TURN_STEPS, -ONE, ONE);
  p->rope_speeds = read_values(loader, p->head_width / 2, 0, 1 << 30);
  tw_require(loader, p->head_width % 2 == 0 && p->width % p->head_width == 0);
  p->widest = MAX(p->widest, p->window);
  p->transformer_layers = tw_allocate(loader, p->layer_count * sizeof(TransformerLayer));
  for (size_t i = 0; p->transformer_layers && i < p->layer_count; i++) {
    TransformerLayer *layer = &p->transformer_layers[i];
    layer->norm = read_norm(loader, p->width);
    layer->in_proj = read_matrix(loader, p, p->width, 3 * p->width, MAX_WEIGHT);
    layer->out_proj = read_matrix(loader, p, p->width, p->width, MAX_WEIGHT);
    layer->feed_forward = read_feed_forward(loader, p, p->width);
  }
}

static Projection read_projection(Loader *loader, tw_prior *p, size_t outputs) {
  const int32_t *mix = read_weights(loader, p->width);
  return (Projection){mix, read_matrix(loader, p, p->width, outputs, MAX_WEIGHT)};
}

static void read_rwkv(Loader *loader, tw_prior *p) {
  const size_t inner = tw_read_word(loader, 1, MAX_WIDTH);
  p->rwkv_layers = tw_allocate(loader, p->layer_count * sizeof(RwkvLayer));
  for (size_t i = 0; p->rwkv_layers && i < p->layer_count; i++) {
    RwkvLayer *layer = &p->rwkv_layers[i];
    layer->time.norm = read_norm(loader, p->width);
    layer->time.receptance = read_projection(loader, p, p->width);
    layer->time.key = read_projection(loader, p, p->width);
    layer->time.value = read_projection(loader, p, p->width);
    layer->time.first = read_weights(loader, p->width);
    layer->time.decay = read_values(loader, p->width, -MAX_WEIGHT, -1);
    layer->time.out = read_matrix(loader, p, p->width, p->width, MAX_WEIGHT);
    layer->channel.norm = read_norm(loader, p->width);
    layer->channel.receptance = read_projection(loader, p, p->width);
    layer->channel.key = read_projection(loader, p, inner);
    layer->channel.out = read_matrix(loader, p, inner, p->width, MAX_WEIGHT);
  }
}

static void read_backbone(Loader *loader, tw_prior *p, bool is_recurrent) {
  const size_t inputs = p->codebooks * p->code_width;
  p->start = read_weights(loader, inputs);
  p->input = read_matrix(loader, p, inputs, p->width, MAX_WEIGHT);
  if (is_recurrent) read_rwkv(loader, p);
  else read_transformer(loader, p);
  p->out_norm = read_norm(loader, p->width);
  p->stop = read_matrix(loader, p, p->width, 1, MAX_WEIGHT);
  p->stop_bias = read_weights(loader, 1);
}

static const double *vector_lengths(Loader *loader, const tw_prior *p, const int32_t *vectors) {
  double *lengths = tw_allocate(loader, sizeof(double) * p->codebook_size);
  for (size_t code = 0; lengths && code < p->codebook_size; code++) {
    double squares = 0;
    for (size_t i = 0; i < p->code_width; i++, vectors++) squares += (double)*vectors * *vectors;
    lengths[code] = sqrt(MAX(squares, 1));
  }
  return lengths;
}

static void read_depth(Loader *loader, tw_prior *p) {
  p->context = read_matrix(loader, p, p->width, p->depth_width, MAX_WEIGHT);
  p->depth_layer_count = tw_read_word(loader, 1, MAX_PRIOR_LAYERS);
  for (size_t i = 0; i < p->depth_layer_count; i++)
    p->depth_layers[i] = read_feed_forward(loader, p, p->depth_width);
  for (size_t k = 0; k < p->codebooks; k++) {
    PriorBook *book = &p->books[k];
    book->place_bias = read_weights(loader, p->depth_width);
    book->said = read_matrix(loader, p, p->code_width, p->depth_width, MAX_WEIGHT);
    book->out = read_matrix(loader, p, p->depth_width, p->feature_width + 1, MAX_WEIGHT);
    book->out_bias = read_weights(loader, p->feature_width + 1);
    if (tw_read_word(loader, 0, k > 0)) {  // the same codebook again: one copy stays in the cache
      book->vectors = book[-1].vectors;
      book->lengths = book[-1].lengths;
      book->features = book[-1].features;
    } else {
      book->vectors = read_weights(loader, p->codebook_size * p->code_width);
      book->lengths = vector_lengths(loader, p, book->vectors);
      book->features = read_matrix(loader, p, p->feature_width, p->codebook_size, MAX_FEATURE);
    }
  }
}

static void read_prior(Loader *loader, tw_prior *p) {
  p->codebooks = tw_read_word(loader, 1, MAX_PRIOR_CODEBOOKS);
  p->codebook_size = tw_read_word(loader, 1, 4096);
  p->code_width = tw_read_word(loader, 1, 64);
  p->feature_width = tw_read_word(loader, p->code_width, MAX_WIDTH);
  p->width = tw_read_word(loader, 1, MAX_WIDTH);
  p->depth_width = tw_read_word(loader, 1, MAX_WIDTH);
  p->layer_count = tw_read_word(loader, 1, MAX_PRIOR_LAYERS);
  const bool is_recurrent = tw_read_word(loader, 0, 1);
  p->exp_table = read_values(loader, EXP_STEPS, 0, EXP_TOP);
  p->gelu_table = read_values(loader, GELU_STEPS, 0, ONE);
  tw_require(loader, p->exp_table && p->exp_table[0] > 0);
  read_backbone(loader, p, is_recurrent);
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
  if (prior) tw_free_memory(prior->memory);
}
