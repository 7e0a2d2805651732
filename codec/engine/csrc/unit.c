// A vocoder's unit: a depthwise or dilated convolution, then some of one tap, added to a skip connection.
//
// Where a frame has many tokens, a few of them at a time go through all the layers, so that what lies
// between the layers stays in the cache. Where it has few, threads share each product instead.

#include <math.h>
#include <string.h>

#include "engine.h"

enum { MAX_LAYERS = 3, MAX_TAPS = 64, MAX_DILATION = BLOCK_ROWS / 2, MANY_TOKENS = 2 * BLOCK_ROWS };

typedef struct {
  Input input;
  Matrix matrix;
} Layer;

typedef struct {
  size_t width, tokens;  // the second in a frame
  size_t taps, dilation;
  Depthwise depthwise;  // if it has weights, it is the first layer, which then has no matrix
  size_t layer_count;
  Layer layers[MAX_LAYERS];
  bool has_skip, has_noise;
  size_t skip_tokens, skip_at;  // how long the skip connection waits for a centred convolution
  size_t noise_late_tokens;
  size_t widest;
} Unit;

static bool has_phases(const Unit *u) { return u->dilation > 1 && !u->depthwise.weights; }

// The floats between two layers, for `tokens` of one stream. A dilated product rounds those up.
static uint64_t tile_floats(const Unit *u, size_t tokens) {
  return ROUND_UP(((uint64_t)tokens + u->taps * u->dilation) * u->widest, MAX_LANES);
}

static size_t load_first_layer(Loader *loader, Sizes *sizes, Unit *u) {
  Layer *layer = &u->layers[0];
  layer->input = tw_load_input(loader, sizes, u->width, (u->taps - 1) * u->dilation);
  if (!tw_read_word(loader, 0, 1)) {
    layer->matrix = tw_load_matrix(loader, sizes, u->taps * u->width, u->tokens + u->dilation - 1);
    return layer->matrix.outputs;
  }
  u->depthwise = (Depthwise){u->width, u->taps, u->dilation, .weights = tw_read_array(loader, u->taps * u->width)};
  u->depthwise.biases = tw_read_array(loader, u->width);
  return u->width;
}

static void *load_unit(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  Unit *u = tw_allocate(loader, sizeof(Unit));
  if (!u) return NULL;
  u->widest = u->width = tw_read_word(loader, 1, MAX_WIDTH);
  u->tokens = tw_tokens(loader, sizes, u->width);
  u->taps = tw_read_word(loader, 1, MAX_TAPS);
  u->dilation = tw_read_word(loader, 1, MAX_DILATION);
  u->layer_count = tw_read_word(loader, 1, MAX_LAYERS);
  u->has_skip = tw_read_word(loader, 0, 1);
  u->skip_tokens = tw_read_word(loader, 0, u->has_skip * u->taps * u->dilation);
  u->skip_at = tw_reserve_state(sizes, sizeof(float) * u->skip_tokens * u->width);
  u->has_noise = tw_read_word(loader, 0, u->taps * u->dilation == 1);
  u->noise_late_tokens = tw_read_word(loader, 0, MAX_FRAME_VALUES);

  size_t width = load_first_layer(loader, sizes, u), row_words = u->layers[0].matrix.row_words;
  for (Layer *layer = u->layers + 1; layer < u->layers + u->layer_count; layer++) {
    tw_require(loader, width % MAX_LANES == 0);
    u->widest = MAX(u->widest, width);
    sizes->values = (uint64_t)u->tokens * width;
    layer->input = tw_load_input(loader, sizes, width, 0);
    layer->matrix = tw_load_matrix(loader, sizes, width, u->tokens);
    width = layer->matrix.outputs;
    row_words = MAX(row_words, layer->matrix.row_words);
  }
  sizes->values = (uint64_t)u->tokens * width;
  tw_require(loader, width == u->width && width % MAX_LANES == 0);
  if (u->layer_count == 1) tw_require(loader, u->depthwise.weights ? !u->has_skip : u->dilation == 1);

  const bool in_pieces = u->tokens >= MANY_TOKENS;
  tw_reserve_temporary(sizes, tw_padded_values(&u->layers[0].input) + (in_pieces ? 0 : 2 * tile_floats(u, u->tokens)));
  if (in_pieces) sizes->thread_floats = 2 * tile_floats(u, BLOCK_ROWS) + (uint64_t)BLOCK_ROWS * row_words + MAX_LANES;
  return u;
}

// A standard normal number, as codec/spec/lookahead.py makes it.
static float noise(uint64_t token, uint64_t tokens_per_frame) {
  uint64_t bits = (token + (tokens_per_frame << 44)) * 0x9E3779B97F4A7C15u;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
  bits ^= bits >> 31;
  const float unit = 1.0f / (1 << 24);
  return sqrtf(-2 * logf((int32_t)((bits >> 40) + 1) * unit)) * cosf((int32_t)(bits & 0xFFFFFF) * (6.28318531f * unit));
}

// The same tokens of each of a step's streams.
typedef struct {
  const Unit *unit;
  const Step *step;
  Rows inputs;  // of the first layer, a token a row, each starting with its history
  float *out;
  size_t first, tokens;
} Span;

static size_t offset_of(const Span *span, size_t stream) {
  return (stream * span->inputs.group_rows + span->first) * span->unit->width;
}

static const float *inputs_of(const Span *span, size_t stream) {
  return span->inputs.first + stream * span->inputs.group_stride + span->first * span->unit->width;
}

static size_t phase_rows(const Span *span) { return (span->tokens + span->unit->dilation - 1) / span->unit->dilation; }

// A dilated convolution is an ordinary one of every `dilation`th token, for each of those phases.
static Rows in_phases(const Span *span, float *tile) {
  const Unit *u = span->unit;
  const size_t length = phase_rows(span) + u->taps - 1, last = span->tokens - 1 + (u->taps - 1) * u->dilation;
  float *to = tile;
  for (size_t s = 0; s < span->step->count; s++)
    for (size_t phase = 0; phase < u->dilation; phase++)
      for (size_t i = 0; i < length; i++, to += u->width)
        memcpy(to, inputs_of(span, s) + MIN(phase + i * u->dilation, last) * u->width, sizeof(float) * u->width);
  return (Rows){tile, span->step->count * u->dilation, phase_rows(span), length * u->width, u->width};
}

static void activate_in_order(const Span *span, const Input *input, const float *phases, float *out) {
  const size_t dilation = span->unit->dilation, rows = phase_rows(span);
  for (size_t s = 0; s < span->step->count; s++, out += span->tokens * input->width)
    for (size_t phase = 0; phase < dilation; phase++, phases += rows * input->width)
      for (size_t t = phase, row = 0; t < span->tokens; t += dilation, row++)
        tw_activate(span->step->kernels, input, phases + row * input->width, 1, out + t * input->width);
}

// The branch is linear, so the noise may scale its input.
static Rows with_noise(const Span *span, float *restrict tile) {
  const Unit *u = span->unit;
  const size_t width = u->width;
  for (size_t s = 0; s < span->step->count; s++) {
    const uint64_t first = tw_first_token(span->step, s, u->tokens) + span->first - u->noise_late_tokens;
    const float *restrict x = inputs_of(span, s);
    for (size_t t = 0; t < span->tokens; t++) {
      const float scale = noise(first + t, u->tokens);
      for (size_t i = 0; i < width; i++) tile[(s * span->tokens + t) * width + i] = scale * x[t * width + i];
    }
  }
  return tw_rows(tile, span->step->count * span->tokens, width);
}

static void copy_late_skip(const Span *span) {
  const Unit *u = span->unit;
  const size_t token_bytes = sizeof(float) * u->width;
  const size_t held = span->first < u->skip_tokens ? MIN(u->skip_tokens - span->first, span->tokens) : 0;
  for (size_t s = 0; s < span->step->count; s++) {
    const size_t at = offset_of(span, s) + held * u->width;
    if (held) memcpy(span->out + offset_of(span, s), span->step->streams[s]->state + u->skip_at + span->first * token_bytes, held * token_bytes);
    if (held < span->tokens) memcpy(span->out + at, span->step->x + (at - u->skip_tokens * u->width), (span->tokens - held) * token_bytes);
  }
}

static void keep_skip(const Unit *u, const Step *step) {
  const size_t values = step->frames * u->tokens * u->width, held = u->skip_tokens * u->width, fresh = MIN(held, values);
  for (size_t s = 0; s < step->count; s++) {
    float *history = (float *)(step->streams[s]->state + u->skip_at);
    memmove(history, history + fresh, sizeof(float) * (held - fresh));
    memcpy(history + held - fresh, step->x + (s + 1) * values - fresh, sizeof(float) * fresh);
  }
}

// A layer reads `tile` and writes `results`, and the next one's activation leads back to `tile`.
static void run_span(const Span *span, float *tile, float *results) {
  const Unit *u = span->unit;
  const Step *step = span->step;
  const Layer *layer = u->layers, *last = layer + u->layer_count - 1;
  const size_t tokens = step->count * span->tokens;
  float *out = span->out + offset_of(span, 0);
  Rows rows = {inputs_of(span, 0), step->count, span->tokens, span->inputs.group_stride, u->width};
  if (u->has_noise) rows = with_noise(span, tile);
  if (has_phases(u)) rows = in_phases(span, tile);
  if (u->skip_tokens) copy_late_skip(span);
  for (;; layer++) {
    float *to = layer == last ? out : results;
    if (layer == u->layers && u->depthwise.weights)
      for (size_t s = 0; s < step->count; s++)
        step->kernels->depthwise(&u->depthwise, inputs_of(span, s), span->tokens, to + s * span->tokens * u->width);
    else
      tw_multiply(step, &layer->matrix, rows, to, (Output){.accumulate = layer == last && u->has_skip});
    if (layer == last) return;
    const Input *next = &layer[1].input;
    if (layer == u->layers && has_phases(u)) activate_in_order(span, next, results, tile);
    else tw_activate(step->kernels, next, results, tokens, tile);
    rows = tw_rows(tile, tokens, next->width);
  }
}

// `context` is a span whose `tokens` are those of one piece, in a step of one stream.
static void run_piece(const void *context, size_t piece, size_t thread) {
  Span span = *(const Span *)context;
  const size_t floats = tile_floats(span.unit, BLOCK_ROWS);
  float *space = span.step->thread_space + thread * span.step->thread_floats;
  Step alone = *span.step;
  alone.team = NULL;
  alone.rounded = space + 2 * floats;
  span.step = &alone;
  span.first = piece * span.tokens;
  span.tokens = MIN(span.tokens, span.inputs.group_rows - span.first);
  run_span(&span, space, space + floats);
}

static void run_unit(const void *block, Step *step) {
  const Unit *u = block;
  const Input *input = &u->layers[0].input;
  const size_t tokens = step->frames * u->tokens;
  const bool in_place = u->has_skip && !u->skip_tokens;
  Span span = {u, step, {step->x, step->count, tokens, tokens * u->width, u->width}, in_place ? step->x : step->spare, 0, tokens};
  if (!u->has_noise) span.inputs = tw_with_history(input, step, step->x, 1);
  if (u->tokens >= MANY_TOKENS) {  // such a block is given one frame at a time
    const size_t rows = tw_has_help(step->team) && tokens < 8 * BLOCK_ROWS ? BLOCK_ROWS / 2 : BLOCK_ROWS;
    span.tokens = has_phases(u) ? rows / u->dilation * u->dilation : rows;
    tw_share(step->team, run_piece, &span, (tokens + span.tokens - 1) / span.tokens);
  } else {
    const size_t frames = step->count * step->frames;
    float *tile = step->temporary + frames * tw_padded_values(input);
    run_span(&span, tile, tile + frames * tile_floats(u, u->tokens));
  }
  if (u->skip_tokens) keep_skip(u, step);
  if (!in_place) tw_swap(step);
}

const BlockKind tw_unit = {load_unit, run_unit};
