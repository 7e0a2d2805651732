// Causal convolutions, and residual pairs of them.
//
// Tokens lie one after another, so the inputs of an output are one run of memory, and a convolution
// is a matrix product over rows that overlap. With one tap it is a plain linear map. Patching costs
// nothing: the program has reordered the weights, and the next block just reads another width.
// Where a frame has many outputs and each spans two or three strides, winograd.c does the product.

#include <string.h>

#include "engine.h"

enum { PIECE_ROWS = 24 * WINOGRAD_OUTPUTS };

typedef struct {
  Input input;
  size_t stride;
  bool is_fast;
  union {
    Matrix matrix;
    FastConvolution fast;
  };
} Convolution;

static Convolution load_convolution(Loader *loader, Sizes *sizes) {
  const size_t width = tw_read_word(loader, 1, MAX_WIDTH);
  const size_t taps = tw_read_word(loader, 1, 4096);
  Convolution c = {.stride = tw_read_word(loader, 1, taps)};
  c.input = tw_load_input(loader, sizes, width, taps - c.stride);
  c.is_fast = tw_read_word(loader, 0, 1);
  const size_t rows = c.input.tokens / c.stride;
  tw_require(loader, c.input.tokens % c.stride == 0);
  if (c.is_fast) {
    tw_require(loader, taps % c.stride == 0 && rows % WINOGRAD_OUTPUTS == 0);
    c.fast = tw_load_fast_convolution(loader, sizes, taps / c.stride, c.stride * width);
  } else {
    c.matrix = tw_load_matrix(loader, sizes, taps * width, rows);
  }
  sizes->values = (uint64_t)rows * (c.is_fast ? c.fast.outputs : c.matrix.outputs);
  tw_require(loader, sizes->values <= MAX_FRAME_VALUES);
  tw_reserve_temporary(sizes, tw_padded_values(&c.input));
  return c;
}

typedef struct {
  const FastConvolution *convolution;
  const Step *step;
  Rows rows;
  float *out;
  Output how;
  size_t piece_rows;
} FastProduct;

static void convolve_piece(const void *context, size_t piece, size_t thread) {
  const FastProduct *p = context;
  const Rows *rows = &p->rows;
  Runs runs = {.input_stride = rows->stride};
  const size_t end = MIN((piece + 1) * p->piece_rows, rows->groups * rows->group_rows);
  for (size_t row = piece * p->piece_rows; row < end; row += WINOGRAD_OUTPUTS, runs.count++) {
    runs.inputs[runs.count] = tw_row_at(rows, row);
    runs.outputs[runs.count] = p->out + row * p->how.stride;
  }
  tw_convolve_runs(p->step->kernels, p->convolution, &runs, p->how, p->step->thread_space + thread * p->step->thread_floats);
}

static void convolve(const Convolution *c, const Step *step, const float *x, float *out, Output how) {
  const Input *input = &c->input;
  Rows rows = tw_rows(x, step->count * step->frames * input->tokens / c->stride, c->stride * input->width);
  if (input->history_values || input->activation) rows = tw_with_history(input, step, x, c->stride);
  if (!c->is_fast) {
    tw_multiply(step, &c->matrix, rows, out, how);
    return;
  }
  how.stride = c->fast.outputs;
  const size_t count = rows.groups * rows.group_rows;
  const size_t piece_rows = tw_has_help(step->team) && count < 8 * PIECE_ROWS ? PIECE_ROWS / 2 : PIECE_ROWS;
  const FastProduct product = {&c->fast, step, rows, out, how, piece_rows};
  tw_share(step->team, convolve_piece, &product, (count + piece_rows - 1) / piece_rows);
}

static void *load_single(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  const Convolution c = load_convolution(loader, sizes);
  Convolution *kept = tw_allocate(loader, sizeof c);
  return kept ? memcpy(kept, &c, sizeof c) : NULL;
}

static void run_single(const void *block, Step *step) {
  convolve(block, step, step->x, step->spare, (Output){0});
  tw_swap(step);
}

typedef struct {
  Convolution inner, outer;
  Activation between;
} Residual;

static void *load_residual(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  Residual *r = tw_allocate(loader, sizeof(Residual));
  if (!r) return NULL;
  const uint64_t values = sizes->values;
  r->inner = load_convolution(loader, sizes);
  sizes->most_values = MAX(sizes->most_values, sizes->values);
  r->outer = load_convolution(loader, sizes);
  tw_require(loader, sizes->values == values);
  // The inner product applies the outer's ELU, which saves a pass over memory.
  if (r->outer.input.activation == AFTER_ELU) r->between = ELU, r->outer.input.activation = AS_IT_IS;
  return r;
}

static void run_residual(const void *block, Step *step) {
  const Residual *r = block;
  convolve(&r->inner, step, step->x, step->spare, (Output){.activation = r->between});
  convolve(&r->outer, step, step->spare, step->x, (Output){.accumulate = true});
}

const BlockKind tw_convolution = {load_single, run_single};
const BlockKind tw_residual = {load_residual, run_residual};
