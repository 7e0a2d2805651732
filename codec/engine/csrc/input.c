// What a convolution reads: its history, and then its input, activated. Also the limiter, which is
// the one activation that no convolution follows.

#include <math.h>
#include <string.h>

#include "engine.h"

enum { PIECE_VALUES = 6144 };

// The others treat every value alike.
static bool goes_by_token(const Input *input) { return input->activation >= AFTER_SNAKE; }

Input tw_load_input(Loader *loader, Sizes *sizes, size_t width, size_t history_tokens) {
  Input input = {width, tw_tokens(loader, sizes, width), .activation = tw_read_word(loader, AS_IT_IS, AFTER_RMS_NORM)};
  tw_require(loader, !goes_by_token(&input) || width % MAX_LANES == 0);
  if (input.activation == AFTER_SNAKE) {
    input.half_turns = tw_read_array(loader, width);
    input.gains = tw_read_array(loader, width);
  }
  input.padding = tw_read_word(loader, ZEROS, CENTRED);
  if (input.padding == CENTRED) input.late_tokens = tw_read_word(loader, 0, MAX_FRAME_VALUES);
  input.history_values = history_tokens * width;
  input.history_at = tw_reserve_state(sizes, sizeof(float) * input.history_values);
  return input;
}

uint64_t tw_padded_values(const Input *input) {
  return (uint64_t)input->history_values + input->tokens * input->width + 2 * MAX_LANES;
}

static void normalise(const float *x, size_t width, float mean, float epsilon, const float *gain, float *out) {
  double squares = 0;
  for (size_t i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = 1 / sqrt(squares / width + epsilon);
  for (size_t i = 0; i < width; i++) out[i] = (x[i] - mean) * scale * (gain ? gain[i] : 1);
}

void tw_rms_norm(const float *x, size_t width, const float *gain, float *out) { normalise(x, width, 0, 1e-5f, gain, out); }

static void layer_norm(const float *x, size_t width, float *out) {
  double sum = 0;
  for (size_t i = 0; i < width; i++) sum += x[i];
  normalise(x, width, sum / width, 1e-6f, NULL, out);
}

static void activate_values(const Kernels *kernels, const Input *input, const float *x, size_t count, float *out) {
  const size_t width = input->width;
  switch (input->activation) {
    case AS_IT_IS: memmove(out, x, sizeof(float) * count); break;
    case AFTER_ELU: kernels->elu(x, count, out); break;
    case AFTER_GELU: kernels->gelu(x, count, out); break;
    case AFTER_SNAKE: kernels->snake(x, count / width, width, input->half_turns, input->gains, out); break;
    case AFTER_LAYER_NORM:
      for (size_t at = 0; at < count; at += width) layer_norm(x + at, width, out + at);
      break;
    case AFTER_RMS_NORM:
      for (size_t at = 0; at < count; at += width) tw_rms_norm(x + at, width, NULL, out + at);
      break;
  }
}

void tw_activate(const Kernels *kernels, const Input *input, const float *x, size_t tokens, float *out) {
  activate_values(kernels, input, x, tokens * input->width, out);
}

typedef struct {
  const Input *input;
  const Kernels *kernels;
  const float *x;
  float *activated;  // the first stream's
  size_t values, piece_values, stream_stride, stream_pieces;
} Copy;

static void copy_piece(const void *context, size_t piece, size_t thread) {
  (void)thread;
  const Copy *copy = context;
  const size_t stream = piece / copy->stream_pieces, first = piece % copy->stream_pieces * copy->piece_values;
  activate_values(copy->kernels, copy->input, copy->x + stream * copy->values + first,
                  MIN(copy->values - first, copy->piece_values), copy->activated + stream * copy->stream_stride + first);
}

// Blocks run late, so a step's tokens may lie before their stream's start or past its end.
static void zero_outside(const Input *input, const Step *step, size_t stream, float *x) {
  const uint64_t first = tw_first_token(step, stream, input->tokens), frames = step->streams[stream]->end;
  const size_t tokens = step->frames * input->tokens, token_bytes = sizeof(float) * input->width;
  if (first < input->late_tokens) memset(x, 0, MIN(input->late_tokens - first, tokens) * token_bytes);
  if (frames == UINT64_MAX) return;
  const uint64_t end = frames * input->tokens + input->late_tokens;
  const size_t kept = end > first ? MIN(end - first, tokens) : 0;
  memset(x + kept * input->width, 0, (tokens - kept) * token_bytes);
}

Rows tw_with_history(const Input *input, const Step *step, const float *x, size_t stride) {
  const size_t width = input->width, values = step->frames * input->tokens * width;
  const size_t history_bytes = sizeof(float) * input->history_values;
  const size_t stream_stride = ROUND_UP(input->history_values + ROUND_UP(values, MAX_LANES), MAX_LANES);
  const size_t piece_values = goes_by_token(input) ? ROUND_UP(PIECE_VALUES, width) : PIECE_VALUES;
  const size_t pieces = (values + piece_values - 1) / piece_values;
  float *padded = step->temporary;
  const Copy copy = {input, step->kernels, x, padded + input->history_values, values, piece_values, stream_stride, pieces};
  tw_share(step->team, copy_piece, &copy, step->count * pieces);
  for (size_t s = 0; s < step->count; s++) {
    float *start = padded + s * stream_stride;
    float *fresh = start + input->history_values;
    char *history = step->streams[s]->state + input->history_at;
    memcpy(start, history, history_bytes);
    if (input->padding == CENTRED) zero_outside(input, step, s, fresh);
    if (input->padding == FIRST_TOKEN && tw_first_token(step, s, 1) == 0)
      for (float *token = start; token < fresh; token += width) memcpy(token, fresh, sizeof(float) * width);
    memcpy(history, start + values, history_bytes);
  }
  return (Rows){padded, step->count, step->frames * input->tokens / stride, stream_stride, stride * width};
}

typedef struct {
  size_t values;  // in a frame
  bool is_soft;
} Limiter;

static void *load_limiter(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  Limiter *limiter = tw_allocate(loader, sizeof(Limiter));
  if (limiter) *limiter = (Limiter){sizes->values, tw_read_word(loader, 0, 1)};
  return limiter;
}

static void run_limiter(const void *block, Step *step) {
  const Limiter *limiter = block;
  float *x = step->x;
  for (size_t i = 0; i < step->count * step->frames * limiter->values; i++)
    x[i] = limiter->is_soft ? tanhf(x[i]) : MIN(MAX(x[i], -1), 1);
}

const BlockKind tw_limiter = {load_limiter, run_limiter};
