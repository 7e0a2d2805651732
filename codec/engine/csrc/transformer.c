// A stage's transformer layers, with a rolling KV cache for each stream, layer and head.
//
// Token t lies in slot t % slots. A group of queries first stores its keys and values and then
// attends, so a ring has a group's slots to spare. Both rings lie as the strips of a product: keys as
// [slot / lanes][head_width][lanes], and values as [head_width / lanes][slot][lanes].

#include <math.h>
#include <string.h>

#include "engine.h"

enum { GROUP = 32, MAX_HEAD_WIDTH = 256, MAX_WINDOW = 1 << 14, VALUE_BLOCK = 128 };
enum { SHORT_WINDOW = 128, SHORT_GROUP = 16 };

typedef struct {
  const float *gain1, *bias1, *gain2, *bias2;
  Matrix in_proj, out_proj, up, down;
} Layer;

// What most stages leave as it is: a token as wide as the heads together, LayerNorm and GELU.
typedef struct {
  size_t token_width;
  bool has_rms_norm, has_swiglu;
} Shape;

typedef struct {
  Shape shape;
  size_t width, heads, head_width, window, tokens;  // `width` of all the heads; `tokens` in a frame
  Storage cache_storage;
  bool halves_are_free;
  size_t value_bytes, group, slots, cache_at;
  double speeds[MAX_HEAD_WIDTH / 2];  // RoPE's radians a token
  double turn_cos[MAX_HEAD_WIDTH / 2], turn_sin[MAX_HEAD_WIDTH / 2];
  size_t layer_count;
  Layer layers[];
} Stage;

static size_t score_stride(const Stage *stage) { return stage->slots + 2 * MAX_PANEL + MAX_LANES; }

static void load_layer(Loader *loader, Sizes *sizes, const Stage *stage, Layer *layer) {
  const Shape *shape = &stage->shape;
  const size_t width = shape->token_width;
  layer->gain1 = tw_read_array(loader, width);
  layer->bias1 = shape->has_rms_norm ? NULL : tw_read_array(loader, width);
  layer->in_proj = tw_load_matrix(loader, sizes, width, stage->tokens);
  layer->out_proj = tw_load_matrix(loader, sizes, stage->width, stage->tokens);
  layer->gain2 = tw_read_array(loader, width);
  layer->bias2 = shape->has_rms_norm ? NULL : tw_read_array(loader, width);
  layer->up = tw_load_matrix(loader, sizes, width, stage->tokens);
  layer->down = tw_load_matrix(loader, sizes, layer->up.outputs >> shape->has_swiglu, stage->tokens);
  tw_require(loader, layer->in_proj.outputs == 3 * stage->width && layer->out_proj.outputs == width &&
                         layer->down.outputs == width);
  const uint64_t widest = MAX(3 * stage->width, layer->up.outputs);
  tw_reserve_temporary(sizes, stage->tokens * (widest + stage->head_width));
}

static void *load_stage(Loader *loader, Sizes *sizes, Shape shape) {
  const size_t layers = tw_read_word(loader, 1, MAX_COUNT);
  Stage *stage = tw_allocate(loader, sizeof(Stage) + layers * sizeof(Layer));
  if (!stage) return NULL;
  const Kernels *kernels = loader->kernels;
  stage->layer_count = layers;
  stage->heads = tw_read_word(loader, 1, MAX_WIDTH / MAX_HEAD_WIDTH);
  stage->head_width = tw_read_word(loader, MAX_LANES, MAX_HEAD_WIDTH);
  stage->window = tw_read_word(loader, 1, MAX_WINDOW);
  const double rope_base = tw_read_word(loader, 1, UINT32_MAX);
  const bool halves = tw_read_word(loader, FLOAT32, FLOAT16) == FLOAT16 && kernels->has_halves;
  tw_require(loader, stage->head_width % MAX_LANES == 0);
  stage->width = stage->heads * stage->head_width;
  stage->shape = shape;
  if (!shape.token_width) stage->shape.token_width = stage->width;
  stage->tokens = tw_tokens(loader, sizes, stage->shape.token_width);
  sizes->most_values = MAX(sizes->most_values, (uint64_t)stage->tokens * stage->width);

  stage->cache_storage = halves ? FLOAT16 : FLOAT32;
  stage->halves_are_free = loader->halves_are_free;
  stage->value_bytes = halves ? 2 : 4;
  const bool is_short = stage->window < SHORT_WINDOW;  // most of a large block would be masked
  stage->group = is_short ? SHORT_GROUP : GROUP;
  stage->slots = ROUND_UP(stage->window - 1 + stage->group, MAX_LANES);
  const uint64_t cached = (uint64_t)layers * 2 * stage->slots * stage->width;
  stage->cache_at = tw_reserve_state(sizes, cached * stage->value_bytes);
  sizes->thread_floats = MAX(sizes->thread_floats, GROUP * score_stride(stage));
  for (size_t i = 0; i < stage->head_width / 2; i++) {
    stage->speeds[i] = pow(rope_base, -2.0 * i / stage->head_width);
    stage->turn_cos[i] = cos(stage->speeds[i]);
    stage->turn_sin[i] = sin(stage->speeds[i]);
  }
  for (size_t i = 0; i < layers; i++) load_layer(loader, sizes, stage, &stage->layers[i]);
  return stage;
}

static void *load_plain(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  return load_stage(loader, sizes, (Shape){0});
}

static void *load_shaped(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  Shape shape = {.token_width = tw_read_word(loader, 1, MAX_WIDTH)};
  shape.has_rms_norm = tw_read_word(loader, 0, 1);
  shape.has_swiglu = tw_read_word(loader, 0, 1);
  tw_require(loader, shape.token_width % MAX_LANES == 0);
  return load_stage(loader, sizes, shape);
}

static uint64_t first_position(const Stage *stage, const Step *step, size_t stream) {
  return step->streams[stream]->frame * stage->tokens;
}

// [tokens][head_width]: each pair's cosine and sine. In doubles, since floats cannot tell
// neighbouring positions apart after some hours.
static void fill_turns(const Stage *stage, uint64_t position, size_t tokens, float *turns) {
  for (size_t i = 0; i < stage->head_width / 2; i++) {
    double c = cos(position * stage->speeds[i]);
    double s = sin(position * stage->speeds[i]);
    for (size_t t = 0; t < tokens; t++) {
      turns[t * stage->head_width + 2 * i] = (float)c;
      turns[t * stage->head_width + 2 * i + 1] = (float)s;
      const double next_c = c * stage->turn_cos[i] - s * stage->turn_sin[i];
      s = s * stage->turn_cos[i] + c * stage->turn_sin[i];
      c = next_c;
    }
  }
}

typedef struct {
  const Stage *stage;
  const Kernels *kernels;
  char *keys, *values;
  float *scores;
} Head;

static void remember(const Head *head, uint64_t position, const float *key, const float *value) {
  const Stage *stage = head->stage;
  const size_t size = stage->head_width, lanes = head->kernels->lanes;
  const size_t slot = position % stage->slots;
  const size_t first = slot / lanes * size * lanes + slot % lanes;
  uint16_t halves[MAX_HEAD_WIDTH];
  const char *stored = (const char *)value;
  if (stage->cache_storage == FLOAT16) {
    head->kernels->round_to_halves(key, size, halves);
    for (size_t i = 0; i < size; i++) ((uint16_t *)head->keys)[first + i * lanes] = halves[i];
    head->kernels->round_to_halves(value, size, halves);
    stored = (const char *)halves;
  } else {
    for (size_t i = 0; i < size; i++) ((float *)head->keys)[first + i * lanes] = key[i];
  }
  const size_t vector_bytes = lanes * stage->value_bytes;
  for (size_t at = 0; at < size * stage->value_bytes; at += vector_bytes)
    memcpy(head->values + at * stage->slots + slot * vector_bytes, stored + at, vector_bytes);
}

// Up to GROUP queries, the first at `position`, whose own keys and values are in the rings.
static void attend(const Head *head, const float *queries, size_t rows, uint64_t position, float *out) {
  const Stage *stage = head->stage;
  const Kernels *kernels = head->kernels;
  const size_t size = stage->head_width, slots = stage->slots, lanes = kernels->lanes;
  const size_t slot_bytes = size * stage->value_bytes, vector_bytes = lanes * stage->value_bytes;
  const size_t key_strip = size * vector_bytes, value_strip = slots * vector_bytes;
  const size_t stride = score_stride(stage);
  const uint64_t oldest = position < stage->window ? 0 : position - stage->window + 1;
  const uint64_t base = oldest / lanes * lanes;  // the token of the first score
  const size_t seen = position + rows - base;
  const size_t first_slot = base % slots;

  const void *starts[GROUP];
  for (size_t r = 0; r < rows; r++) starts[r] = queries + r * 3 * stage->width;
  Product p = {stage->cache_storage, rows, .steps = size, .a = starts, .vector_stride = key_strip, .out_stride = stride};
  p.halves_are_free = stage->halves_are_free;
  for (size_t at = 0, slot = first_slot; at < seen; at += p.columns) {
    p.columns = MIN(ROUND_UP(MIN(seen - at, slots - slot), lanes), kernels->panel);
    p.b = head->keys + slot * slot_bytes;
    slot = (slot + p.columns) % slots;
    const bool is_last = at + p.columns >= seen;  // then the first values come next
    p.next = is_last ? head->values + first_slot * vector_bytes : head->keys + slot * slot_bytes;
    p.next_stride = is_last ? value_strip : key_strip;
    p.out = head->scores + at;
    kernels->product(&p);
  }

  float totals[GROUP];
  for (size_t r = 0; r < rows; r++) {
    const size_t to = position + r + 1 - base;
    starts[r] = head->scores + r * stride;
    totals[r] = kernels->softmax(head->scores + r * stride, to - MIN(to, stage->window), to, seen);
  }

  p.vector_stride = p.next_stride = value_strip;
  p.out_stride = stage->width;
  for (size_t column = 0; column < size; column += p.columns) {
    const char *strips = head->values + column / lanes * value_strip;
    p.columns = MIN(size - column, kernels->panel);
    p.out = out + column;
    for (p.first_step = oldest - base; p.first_step < seen; p.first_step += p.steps) {
      const size_t slot = (first_slot + p.first_step) % slots;
      p.steps = MIN(MIN(seen - p.first_step, slots - slot), VALUE_BLOCK);
      p.accumulate = p.first_step > oldest - base;
      p.b = strips + slot * vector_bytes;
      p.next = strips + (slot + p.steps) % slots * vector_bytes;
      if (p.first_step + p.steps == seen) p.next = strips + p.columns / lanes * value_strip + first_slot * vector_bytes;
      kernels->product(&p);
    }
  }
  for (size_t r = 0; r < rows; r++) {
    const float share = 1 / totals[r];
    for (size_t i = 0; i < size; i++) out[r * stage->width + i] *= share;
  }
}

typedef struct {
  const Stage *stage;
  const Step *step;
  size_t layer;
  float *qkv, *mixed;
  const float *turns;
} Attention;

// A piece is one head of one stream.
static void attend_piece(const void *context, size_t piece, size_t thread) {
  const Attention *a = context;
  const Stage *stage = a->stage;
  const Step *step = a->step;
  const size_t width = stage->width;
  const size_t size = stage->head_width;
  const size_t index = piece % stage->heads;
  const tw_stream *stream = step->streams[piece / stage->heads];
  const size_t ring_bytes = stage->slots * size * stage->value_bytes;
  char *keys = stream->state + stage->cache_at + (a->layer * stage->heads + index) * 2 * ring_bytes;
  const Head head = {stage, step->kernels, keys, keys + ring_bytes,
                     step->thread_space + thread * step->thread_floats};

  const size_t tokens = step->frames * stage->tokens;
  for (size_t first = 0; first < tokens; first += stage->group) {
    const size_t count = MIN(tokens - first, stage->group);
    const size_t row = piece / stage->heads * tokens + first;
    const uint64_t position = first_position(stage, step, piece / stage->heads) + first;
    float *queries = a->qkv + row * 3 * width + index * size;
    for (size_t r = 0; r < count; r++) {
      float *query = queries + r * 3 * width;
      step->kernels->rotate(query, a->turns + (row + r) * size, size);
      step->kernels->rotate(query + width, a->turns + (row + r) * size, size);
      remember(&head, position + r, query + width, query + 2 * width);
    }
    attend(&head, queries, count, position, a->mixed + row * width + index * size);
  }
}

// With no bias, by RMSNorm.
static Rows normalise(const Step *step, size_t rows, size_t width, const float *gain, const float *bias) {
  for (size_t at = 0; at < rows * width; at += width) {
    if (bias) step->kernels->layer_norm(step->x + at, width, gain, bias, step->spare + at);
    else tw_rms_norm(step->x + at, width, gain, step->spare + at);
  }
  return tw_rows(step->spare, rows, width);
}

// Each row is its gates and then its values. The results replace the gates.
static void swiglu(float *x, size_t rows, size_t stride) {
  for (; rows > 0; rows--, x += stride)
    for (size_t i = 0; i < stride / 2; i++) x[i] *= x[stride / 2 + i] / (1 + expf(-x[i]));
}

static void run_stage(const void *block, Step *step) {
  const Stage *stage = block;
  const size_t width = stage->shape.token_width;
  const size_t tokens = step->frames * stage->tokens;
  const size_t rows = step->count * tokens;
  float *wide = step->temporary;  // the queries, keys and values; then the feed-forward's middle
  float *turns = tw_take(&wide, rows * stage->head_width);
  for (size_t s = 0; s < step->count; s++)
    fill_turns(stage, first_position(stage, step, s), tokens, turns + s * tokens * stage->head_width);

  const Output added = {.accumulate = true};
  for (size_t i = 0; i < stage->layer_count; i++) {
    const Layer *layer = &stage->layers[i];
    tw_multiply(step, &layer->in_proj, normalise(step, rows, width, layer->gain1, layer->bias1), wide, (Output){0});
    const Attention attention = {stage, step, i, wide, step->spare, turns};
    tw_share(step->team, attend_piece, &attention, step->count * stage->heads);
    tw_multiply(step, &layer->out_proj, tw_rows(step->spare, rows, stage->width), step->x, added);
    const Rows normal = normalise(step, rows, width, layer->gain2, layer->bias2);
    tw_multiply(step, &layer->up, normal, wide, (Output){.activation = stage->shape.has_swiglu ? NO_ACTIVATION : GELU});
    if (stage->shape.has_swiglu) swiglu(wide, rows, layer->up.outputs);
    tw_multiply(step, &layer->down, tw_rows(wide, rows, layer->up.outputs), step->x, added);
  }
}

const BlockKind tw_transformer = {load_plain, run_stage};
const BlockKind tw_shaped_transformer = {load_shaped, run_stage};
