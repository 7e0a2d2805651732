// What the engine's files share: matrices, blocks, and the step that runs them.

#ifndef TW_ENGINE_H
#define TW_ENGINE_H

#include <stdatomic.h>

#include "loader.h"

enum { MAX_WIDTH = 1 << 16, MAX_FRAME_VALUES = 1 << 22, MAX_COUNT = 1024 };

// ---- Threads (team.c)

typedef void Job(const void *context, size_t piece, size_t thread);

enum { MAX_TEAM_RUNS = 16 };

typedef struct {
  atomic_bool open;
  size_t run_count;
  _Alignas(64) atomic_size_t finished;
  Job *job;
  const void *context;
  struct {
    _Alignas(64) _Atomic uint64_t left;  // the first piece that no thread has taken, and the end
  } runs[MAX_TEAM_RUNS];
} Team;

// Runs every piece of a job, on this thread and on any that are helping. `team` may be NULL.
void tw_share(Team *team, Job *job, const void *context, size_t pieces);
bool tw_has_help(const Team *team);
void tw_help_team(Team *team, size_t thread);

// ---- One call

typedef struct {
  const Kernels *kernels;
  Team *team;
  tw_stream *const *streams;
  size_t count, frames;  // the streams, and the frames of each
  size_t frames_done;    // of this call, by an earlier part of it: add to a stream's `frame`

  float *x;      // the activations, [count][frames][values a frame]
  float *spare;  // as large, for a block that cannot work in place
  float *temporary;
  void *rounded;        // a product's rows in integers
  float *thread_space;  // `thread_floats` for each thread
  size_t thread_floats;

  size_t codebooks;
  int32_t *codes_out;
  float *latent_out;
  const int32_t *codes_in;
  const float *trust;
} Step;

struct tw_stream {
  const tw_model *model;
  tw_direction direction;
  uint64_t frame, end;  // `end` is UINT64_MAX until the stream's length is known
  char *state;
  void *allocation;
};

// Makes `spare`, which a block has just filled, the activations.
static inline void tw_swap(Step *step) {
  float *filled = step->spare;
  step->spare = step->x;
  step->x = filled;
}

// Takes `count` floats from `*space`, and leaves a vector to spare after them.
static inline float *tw_take(float **space, size_t count) {
  float *taken = *space;
  *space += ROUND_UP(count, MAX_LANES) + MAX_LANES;
  return taken;
}

// ---- Loading a tower

// A block's loader checks its input against `values`, sets that to its output's, and raises the
// other sizes to what it needs. The first four are floats for one frame of one stream.
typedef struct {
  uint64_t values, most_values, temporary, rounded;
  uint64_t thread_floats, state_bytes;
  bool gains_from_batches;  // it has a product with too few rows a frame to repay its weights
} Sizes;

// How many tokens of `width` a frame has here.
size_t tw_tokens(Loader *loader, const Sizes *sizes, size_t width);

// Reserves room in each stream's state, which starts as zeros. Returns its offset.
size_t tw_reserve_state(Sizes *sizes, uint64_t bytes);

// `floats` for each frame, in at most 16 calls of tw_take.
void tw_reserve_temporary(Sizes *sizes, uint64_t floats);

typedef struct {
  void *(*load)(Loader *, Sizes *, const tw_info *);
  void (*run)(const void *block, Step *);
} BlockKind;

extern const BlockKind tw_convolution, tw_residual, tw_transformer, tw_search, tw_lookup,
    tw_features, tw_harmonic_head, tw_vocoder, tw_analysis, tw_unit, tw_limiter, tw_shaped_transformer;

// Writes the `delay_samples` that a vocoder's block still holds of a stream.
void tw_vocoder_tail(const void *block, const tw_stream *stream, float *audio);

// ---- Weights (weights.c), and products with them (matrix.c)

enum { BLOCK_ROWS = 96 };  // enough to repay a pass over the weights

// Vectors that are looked up one at a time.
typedef struct {
  Storage storage;
  size_t width, row_bytes;
  const uint8_t *rows;
  const float *scales;
} Table;

Table tw_load_table(Loader *loader, size_t rows);
void tw_table_row(const Table *table, size_t row, float *out);

typedef struct {
  Storage storage;
  size_t inputs, outputs;
  size_t steps;            // see Storage
  size_t group_steps;      // of pairs: how many share a scale
  size_t row_words;        // of a row of activations once it is rounded, or 0 if they stay floats
  size_t column_multiple;  // the last panel is padded to this
  // [vector of a panel][panel][word][lane]. So a product reads four long runs of memory at once,
  // which a core does a third faster than one.
  const char *quarters;
  size_t quarter_bytes;
  const float *scales, *biases, *offsets;
  bool halves_are_free;
  bool is_bare;  // its sums are the result: floats in whole vectors, with no scales or biases
} Matrix;

// Row `i` of group `g` starts at first + g * group_stride + i * stride. Rows may overlap.
typedef struct {
  const float *first;
  size_t groups, group_rows, group_stride, stride;
} Rows;

static inline Rows tw_rows(const float *first, size_t count, size_t stride) {
  return (Rows){first, 1, count, 0, stride};
}

static inline const float *tw_row_at(const Rows *rows, size_t row) {
  return rows->first + row / rows->group_rows * rows->group_stride + row % rows->group_rows * rows->stride;
}

typedef struct {
  Activation activation;
  bool accumulate;
  size_t stride;  // of the rows of the result; 0 for side by side
} Output;

// The matrix must take `inputs` values, and will be given `rows` rows a frame.
Matrix tw_load_matrix(Loader *loader, Sizes *sizes, size_t inputs, size_t rows);

// out = rows * matrix, scaled and with its biases.
void tw_multiply(const Step *step, const Matrix *matrix, Rows rows, float *out, Output how);

// ---- What a convolution reads: its history, and then its input, activated (input.c)

typedef enum { AS_IT_IS, AFTER_ELU, AFTER_GELU, AFTER_SNAKE, AFTER_LAYER_NORM, AFTER_RMS_NORM } InputActivation;

// What lies before a stream's start. A centred convolution finds zeros past the end too.
typedef enum { ZEROS, FIRST_TOKEN, CENTRED } Padding;

typedef struct {
  size_t width, tokens;  // the second in a frame
  InputActivation activation;
  const float *half_turns, *gains;  // Snake's
  Padding padding;
  size_t late_tokens;  // how many arrive before the one at the stream's start
  size_t history_values, history_at;
} Input;

Input tw_load_input(Loader *loader, Sizes *sizes, size_t width, size_t history_tokens);

// The floats that tw_with_history needs for each frame.
uint64_t tw_padded_values(const Input *input);

// It may work in place, and may write to the end of its last vector.
void tw_activate(const Kernels *kernels, const Input *input, const float *x, size_t tokens, float *out);

// Puts each stream's history before its input, in the step's `temporary`, and keeps the new history.
// There is a group for each stream, and a row for each `stride` of its tokens.
Rows tw_with_history(const Input *input, const Step *step, const float *x, size_t stride);

// `gain` may be NULL.
void tw_rms_norm(const float *x, size_t width, const float *gain, float *out);

// The number of a stream's first token in this step, among those that have arrived at a block.
static inline uint64_t tw_first_token(const Step *step, size_t stream, size_t tokens_per_frame) {
  return (step->streams[stream]->frame + step->frames_done) * tokens_per_frame;
}

// ---- Convolutions of two or three taps, with fewer multiplications (winograd.c)

typedef struct {
  size_t taps, inputs, outputs;  // the last two for one token
  Matrix at_point[WINOGRAD_POINTS];
  const float *biases;
} FastConvolution;

// A run is four outputs. This many runs go through the products together.
enum { MAX_RUNS = 32 };

typedef struct {
  size_t count;
  const float *inputs[MAX_RUNS];  // where each run's first token lies
  float *outputs[MAX_RUNS];
  size_t input_stride;  // of its tokens; that of the outputs is in `Output`
} Runs;

FastConvolution tw_load_fast_convolution(Loader *loader, Sizes *sizes, size_t taps, size_t inputs);

// The floats of working memory that MAX_RUNS runs need: their points, one of those rounded, and the products.
#define FAST_CONVOLUTION_FLOATS(inputs, outputs) \
  (MAX_RUNS * (WINOGRAD_POINTS * ((inputs) + (outputs) + 2 * MAX_LANES) + (inputs)))

// On this thread alone. It reads all its inputs first, so the outputs may replace them.
void tw_convolve_runs(const Kernels *kernels, const FastConvolution *c, const Runs *runs, Output how, float *space);

#endif
