// Weight matrices: packed into panels of columns once, and multiplied a panel at a time.

#include <math.h>
#include <string.h>

#include "engine.h"

enum {
  MAX_INPUTS = 1 << 20,
  BLOCK_ROWS = 96,     // enough to repay a pass over the weights
  BLOCK_STEPS = 256,   // so that a panel's block, and the next being fetched, stay in the L2 cache
  PIECE_COLUMNS = 256  // of one thread's share
};

static const size_t VALUE_BYTES[] = {[FLOAT32] = 4, [FLOAT16] = 2, [BFLOAT16] = 2, [INT8] = 1, [INT16] = 2};
static const size_t STEP_BYTES[] = {[FLOAT32] = 4, [FLOAT16] = 2, [BFLOAT16] = 4, [INT8] = 4, [INT16] = 4};

static bool rounds_rows(const Matrix *matrix) {
  return matrix->storage >= BFLOAT16;
}

static float widen(const uint8_t *stored) {
  const unsigned half = stored[0] | stored[1] << 8;
  const unsigned exponent = half >> 10 & 31;
  const float size = ldexpf((half & 1023) + (exponent ? 1024 : 0), (int)MAX(exponent, 1) - 25);
  return half >> 15 ? -size : size;
}

// `stored` is [outputs][steps], in `storage`. Sixteen steps at a time keep both sides in the cache.
static void pack(const Kernels *kernels, const Matrix *matrix, Storage storage,
                 const uint8_t *stored, char *panels) {
  const size_t steps = matrix->steps;
  const size_t from_bytes = STEP_BYTES[storage];
  const size_t to_bytes = STEP_BYTES[matrix->storage];
  for (size_t first = 0; first < matrix->outputs; first += kernels->panel) {
    const size_t columns = MIN(matrix->outputs - first, kernels->panel);
    const size_t stride = ROUND_UP(columns, kernels->lanes) * to_bytes;
    for (size_t start = 0; start < steps; start += 16) {
      for (size_t c = 0; c < columns; c++) {
        const uint8_t *from = stored + ((first + c) * steps + start) * from_bytes;
        char *to = panels + (first * steps + c) * to_bytes + start * stride;
        for (size_t i = MIN(steps - start, 16); i > 0; i--, from += from_bytes, to += stride) {
          if (from_bytes != to_bytes) *(float *)to = widen(from);
          else if (to_bytes == 4) memcpy(to, from, 4);
          else memcpy(to, from, 2);
        }
      }
    }
  }
}

// What `int8_offset` adds to each output's sum. Zeros in any other storage.
static float *activation_offsets(Loader *loader, const Matrix *matrix, const uint8_t *stored) {
  float *offsets = tw_allocate(loader, sizeof(float) * (matrix->outputs + MAX_PANEL));
  for (size_t c = 0; offsets && matrix->storage == INT8 && c < matrix->outputs; c++) {
    int32_t sum = 0;
    for (size_t i = 0; i < 4 * matrix->steps; i++) sum += (int8_t)*stored++;
    offsets[c] = (float)sum * loader->kernels->int8_offset;
  }
  return offsets;
}

Matrix tw_load_matrix(Loader *loader, Sizes *sizes, size_t inputs, size_t rows) {
  const Storage storage = tw_read_word(loader, FLOAT32, INT16);
  Matrix matrix = {.storage = storage};
  matrix.inputs = tw_read_word(loader, 1, MAX_INPUTS);
  matrix.outputs = tw_read_word(loader, 1, MAX_WIDTH);
  const size_t step_inputs = STEP_BYTES[storage] / VALUE_BYTES[storage];
  matrix.steps = matrix.inputs / step_inputs;
  const uint64_t stored_steps = (uint64_t)matrix.outputs * matrix.steps;
  const uint8_t *stored = tw_read_tensor(loader, stored_steps * STEP_BYTES[storage]);
  matrix.scales = tw_read_array(loader, matrix.outputs);
  matrix.biases = tw_read_array(loader, matrix.outputs);
  if (!tw_require(loader, matrix.inputs == inputs && inputs % step_inputs == 0)) return matrix;

  if (storage == FLOAT16 && !loader->kernels->has_halves) matrix.storage = FLOAT32;
  matrix.offsets = activation_offsets(loader, &matrix, stored);
  const uint64_t padded = ROUND_UP(matrix.outputs, loader->kernels->lanes);
  char *panels = tw_allocate(loader, padded * matrix.steps * STEP_BYTES[matrix.storage]);
  if (panels) pack(loader->kernels, &matrix, storage, stored, panels);
  matrix.panels = panels;
  matrix.is_bare = !rounds_rows(&matrix) && padded == matrix.outputs;
  for (size_t c = 0; c < matrix.outputs; c++) matrix.is_bare &= matrix.scales[c] == 1 && matrix.biases[c] == 0;
  sizes->gains_from_batches |= rows < BLOCK_ROWS;
  if (rounds_rows(&matrix)) sizes->rounded = MAX(sizes->rounded, (uint64_t)rows * (matrix.steps + 1));
  return matrix;
}

typedef struct {
  const Kernels *kernels;
  const Matrix *matrix;
  Rows rows;
  const float *row_scales;
  float *out;
  Output how;
  size_t block_rows, column_pieces;
} Multiplication;

// As `tw_row_at` for `count` rows, without a division for each: narrow products would notice it.
static void find_rows(const Rows *rows, size_t first, size_t count, const void **starts) {
  size_t group = first / rows->group_rows;
  size_t place = first % rows->group_rows;
  for (size_t r = 0; r < count; r++) {
    starts[r] = rows->first + group * rows->group_stride + place * rows->stride;
    if (++place == rows->group_rows) place = 0, group++;
  }
}

static void multiply_piece(const void *context, size_t piece, size_t thread) {
  (void)thread;
  const Multiplication *m = context;
  const Kernels *kernels = m->kernels;
  const Matrix *matrix = m->matrix;
  const size_t first_row = piece / m->column_pieces * m->block_rows;
  const size_t rows = MIN(m->rows.groups * m->rows.group_rows - first_row, m->block_rows);
  const void *starts[BLOCK_ROWS];
  find_rows(&m->rows, first_row, rows, starts);
  const bool needs_finish = !matrix->is_bare || m->how.activation || m->how.accumulate;

  _Alignas(64) float sums[BLOCK_ROWS * MAX_PANEL];
  const size_t first_column = piece % m->column_pieces * PIECE_COLUMNS;
  const size_t end_column = MIN(first_column + PIECE_COLUMNS, matrix->outputs);
  for (size_t column = first_column; column < end_column; column += kernels->panel) {
    const size_t columns = MIN(end_column - column, kernels->panel);
    float *out = m->out + first_row * m->how.stride + column;
    Product product = {.storage = matrix->storage, .rows = rows, .a = starts};
    product.out = needs_finish ? sums : out;
    product.out_stride = needs_finish ? MAX_PANEL : m->how.stride;
    product.finished_stride = m->how.stride;
    product.columns = ROUND_UP(columns, kernels->lanes);
    product.b_step_bytes = product.columns * STEP_BYTES[matrix->storage];
    product.next = matrix->panels + column * matrix->steps * STEP_BYTES[matrix->storage];
    for (; product.first_step < matrix->steps; product.first_step += BLOCK_STEPS) {
      product.steps = MIN(matrix->steps - product.first_step, BLOCK_STEPS);
      product.accumulate = product.first_step > 0;
      product.finished = needs_finish && !product.accumulate ? out : NULL;
      product.b = product.next;
      product.next += product.steps * product.b_step_bytes;
      kernels->product(&product);
    }
    if (!needs_finish) continue;
    kernels->finish(&(Finish){
        .rows = rows,
        .columns = columns,
        .sums = sums,
        .offsets = matrix->offsets + column,
        .scales = matrix->scales + column,
        .biases = matrix->biases + column,
        .row_scales = m->row_scales ? m->row_scales + first_row : NULL,
        .activation = m->how.activation,
        .out = out,
        .out_stride = m->how.stride,
        .accumulate = m->how.accumulate,
    });
  }
}

// In integers each row has a scale of its own, so its result depends on neither chunk nor batch.
static void round_rows(const Step *step, Multiplication *m, size_t count) {
  const Matrix *matrix = m->matrix;
  float *rounded = step->rounded;
  float *scales = rounded + count * matrix->steps;
  for (size_t r = 0; r < count; r++) {
    const float *row = tw_row_at(&m->rows, r);
    float *to = rounded + r * matrix->steps;
    if (matrix->storage == INT8) scales[r] = step->kernels->round_to_int8(row, matrix->inputs, to);
    else if (matrix->storage == INT16) scales[r] = step->kernels->round_to_int16(row, matrix->inputs, to);
    else step->kernels->round_to_bfloat16(row, matrix->inputs, to);
  }
  m->rows = tw_rows(rounded, count, matrix->steps);
  m->row_scales = matrix->storage == BFLOAT16 ? NULL : scales;
}

void tw_multiply(const Step *step, const Matrix *matrix, Rows rows, float *out, Output how) {
  const size_t count = rows.groups * rows.group_rows;
  if (!how.stride) how.stride = matrix->outputs;
  Multiplication m = {.kernels = step->kernels, .matrix = matrix, .rows = rows, .out = out, .how = how};
  if (rounds_rows(matrix)) round_rows(step, &m, count);
  const size_t row_blocks = (count + BLOCK_ROWS - 1) / BLOCK_ROWS;
  m.block_rows = (count + row_blocks - 1) / row_blocks;
  m.column_pieces = (matrix->outputs + PIECE_COLUMNS - 1) / PIECE_COLUMNS;
  const size_t row_pieces = (count + m.block_rows - 1) / m.block_rows;
  tw_share(step->team, multiply_piece, &m, row_pieces * m.column_pieces);
}
