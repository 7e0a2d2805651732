// Reads a program's weights: matrices, which are packed into panels of columns, and tables.

#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { MAX_INPUTS = 1 << 20, PAGE = 4096 };

// The outputs of a matrix, or the rows of a table, as the program has them.
typedef struct {
  Storage storage;
  size_t inputs, outputs, group_steps, row_bytes;
  const uint8_t *rows;  // NULL in a packed program
} Stored;

static size_t step_inputs(Storage storage) { return storage == INT8 ? 4 : tw_has_pairs(storage) ? 2 : 1; }

static size_t input_multiple(Storage storage) {
  if (tw_has_multipliers(storage)) return 2 * MULTIPLIER_STEPS;
  return storage == PAIRS16 ? 2 : step_inputs(storage);
}

static Stored read_stored(Loader *loader) {
  Stored s = {.storage = tw_read_word(loader, FLOAT32, PAIRS16)};
  s.group_steps = s.storage == PAIRS16 ? tw_read_word(loader, MAX_LANES, 2 * BLOCK_STEPS) / 2 : BLOCK_STEPS;
  s.inputs = tw_read_word(loader, 0, MAX_INPUTS);
  s.outputs = tw_read_word(loader, 1, MAX_WIDTH);
  s.row_bytes = tw_column_bytes(s.storage, s.inputs / step_inputs(s.storage));
  s.rows = tw_read_tensor(loader, (uint64_t)s.outputs * s.row_bytes);
  tw_require(loader, s.inputs % input_multiple(s.storage) == 0 && BLOCK_STEPS % s.group_steps == 0);
  return s;
}

// ---- One row, in plain C. This defines the storages.

static uint16_t short_at(const uint8_t *row, size_t index) { return row[2 * index] | row[2 * index + 1] << 8; }

static float float_of(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static float float_at(const uint8_t *bytes) { return float_of(short_at(bytes, 0) | (uint32_t)short_at(bytes, 1) << 16); }

static float widen_half(unsigned half) {
  const unsigned exponent = half >> 10 & 31;
  const float size = (float)((half & 1023) + (exponent ? 1024 : 0)) * float_of((MAX(exponent, 1) + 102) << 23);
  return half >> 15 ? -size : size;
}

static float grouped16_at(const uint8_t *row, size_t input) {
  const uint8_t *group = row + input / BLOCK_STEPS * tw_column_bytes(GROUPED16, BLOCK_STEPS);
  return (int16_t)short_at(group + 4, input % BLOCK_STEPS) * 65536.0f * float_at(group);
}

static float multiplied_at(Storage storage, const uint8_t *row, size_t input) {
  const size_t bits = storage == GROUPED8 ? 8 : 4, fields = 16 / bits;
  const size_t step = input / 2 % MULTIPLIER_STEPS, half = input % 2;
  const uint8_t *group = row + input / 2 / MULTIPLIER_STEPS * tw_column_bytes(storage, MULTIPLIER_STEPS);
  const int16_t at_top = (int16_t)(short_at(group + 4, step / fields * 2 + half) << (16 - bits * (step % fields + 1)));
  return (float)((at_top >> (16 - bits)) * (int16_t)short_at(group, half));
}

static void expand_row(Storage storage, const uint8_t *row, size_t inputs, float *out) {
#define EACH_INPUT(value) for (size_t i = 0; i < inputs; i++) out[i] = value; break
  switch (storage) {
    case FLOAT32: EACH_INPUT(float_at(row + 4 * i));
    case FLOAT16: EACH_INPUT(widen_half(short_at(row, i)));
    case BFLOAT16: EACH_INPUT(float_of((uint32_t)short_at(row, i) << 16));
    case INT8: EACH_INPUT((int8_t)row[i]);
    case PAIRS:
    case PAIRS16:
    case INT16: EACH_INPUT((int16_t)short_at(row, i));
    case GROUPED16: EACH_INPUT(grouped16_at(row, i));
    case GROUPED8: EACH_INPUT(multiplied_at(GROUPED8, row, i));
    case GROUPED4: EACH_INPUT(multiplied_at(GROUPED4, row, i));
  }
}

// ---- Tables

Table tw_load_table(Loader *loader, size_t rows) {
  const Stored s = read_stored(loader);
  Table table = {s.storage, s.inputs, s.row_bytes, .scales = tw_read_array(loader, s.outputs)};
  tw_require(loader, s.outputs == rows);
  uint8_t *copy = tw_constant(loader, (uint64_t)rows * s.row_bytes);
  table.rows = copy && s.rows ? memcpy(copy, s.rows, rows * s.row_bytes) : copy;
  return table;
}

void tw_table_row(const Table *table, size_t row, float *out) {
  expand_row(table->storage, table->rows + row * table->row_bytes, table->width, out);
  for (size_t i = 0; i < table->width; i++) out[i] *= table->scales[row];
}

// ---- Matrices

// A storage that this CPU has no fast instructions for is widened once, to one that it has.
static Storage storage_to_run(const Kernels *kernels, Storage storage) {
  switch (storage) {
    case FLOAT16:
    case BFLOAT16: return kernels->has_halves ? FLOAT16 : FLOAT32;
    case GROUPED16: return FLOAT32;
    case GROUPED8:
    case GROUPED4: return kernels->lanes > 1 ? storage : FLOAT32;
    case PAIRS16: return kernels->has_own_pairs ? INT16 : PAIRS;
    default: return storage;
  }
}

// Transposes one vector's columns. Sixteen units of each row at a time keep both sides in the cache.
static void pack_strip(const uint8_t *rows, size_t count, size_t row_bytes, size_t unit, size_t stride, char *strip) {
  for (size_t start = 0; start < row_bytes; start += 16 * unit) {
    for (size_t c = 0; c < count; c++) {
      char *to = strip + start / unit * stride + c * unit;
      for (size_t at = start; at < MIN(row_bytes, start + 16 * unit); at += unit, to += stride) {
        if (unit == 4) memcpy(to, rows + c * row_bytes + at, 4);
        else memcpy(to, rows + c * row_bytes + at, 2);
      }
    }
  }
}

// Puts a strip's PAIRS, or its multipliers, in the form that the kernels multiply.
static void convert_pairs(const Kernels *kernels, const Matrix *matrix, char *strip) {
  if (matrix->storage == PAIRS) kernels->to_pairs(strip, kernels->lanes * matrix->steps);
  if (!tw_has_multipliers(matrix->storage)) return;
  for (size_t step = 0; step < matrix->steps; step += MULTIPLIER_STEPS)
    kernels->to_pairs(strip + kernels->lanes * tw_column_bytes(matrix->storage, step), kernels->lanes);
}

// Rewrites `count` stored rows in the matrix's storage, FLOAT16 or FLOAT32. `space` has a row more.
static const uint8_t *widen_rows(const Kernels *kernels, const Matrix *matrix, const Stored *stored,
                                 const uint8_t *rows, size_t count, float *space) {
  const size_t row_bytes = tw_column_bytes(matrix->storage, matrix->steps);
  uint8_t *wide = (uint8_t *)(space + matrix->inputs + MAX_LANES);
  for (size_t c = 0; c < count; c++) {
    expand_row(stored->storage, rows + c * stored->row_bytes, matrix->inputs, space);
    if (matrix->storage == FLOAT16) kernels->round_to_halves(space, matrix->inputs, wide + c * row_bytes);
    else memcpy(wide + c * row_bytes, space, row_bytes);
  }
  return wide;
}

static void pack(Loader *loader, const Stored *stored, Matrix *matrix) {
  const Kernels *kernels = loader->kernels;
  const size_t lanes = kernels->lanes;
  const size_t row_bytes = tw_column_bytes(matrix->storage, matrix->steps);
  const size_t unit = matrix->storage == FLOAT16 ? 2 : 4;
  uint64_t quarter_bytes = (uint64_t)ROUND_UP(matrix->outputs, kernels->panel) / PANEL_VECTORS * row_bytes;
  if (quarter_bytes % PAGE == 0) quarter_bytes += PAGE / PANEL_VECTORS;  // or the four runs share cache sets
  char *quarters = tw_constant(loader, PANEL_VECTORS * quarter_bytes);
  matrix->quarters = quarters;
  matrix->quarter_bytes = quarter_bytes;
  if (!stored->rows) return;
  const bool widens = matrix->storage != stored->storage && matrix->storage <= FLOAT16;
  float *space = widens ? calloc((1 + lanes) * (matrix->inputs + MAX_LANES), sizeof(float)) : NULL;
  if (widens && !space) loader->status = TW_NO_MEMORY;
  for (size_t v = 0; v * lanes < matrix->outputs && loader->status == TW_OK; v++) {
    const size_t count = MIN(matrix->outputs - v * lanes, lanes);
    const uint8_t *rows = stored->rows + v * lanes * stored->row_bytes;
    if (widens) rows = widen_rows(kernels, matrix, stored, rows, count, space);
    char *strip = quarters + v % PANEL_VECTORS * quarter_bytes + v / PANEL_VECTORS * lanes * row_bytes;
    pack_strip(rows, count, widens ? row_bytes : stored->row_bytes, unit, lanes * unit, strip);
    convert_pairs(kernels, matrix, strip);
  }
  free(space);
}

// What `int8_offset` adds to each output's sum. Zeros in any other storage.
static float *activation_offsets(Loader *loader, const Stored *stored) {
  float *offsets = tw_constant(loader, sizeof(float) * (stored->outputs + MAX_PANEL));
  for (size_t c = 0; offsets && stored->rows && stored->storage == INT8 && c < stored->outputs; c++) {
    int32_t sum = 0;
    for (size_t i = 0; i < stored->inputs; i++) sum += (int8_t)stored->rows[c * stored->inputs + i];
    offsets[c] = (float)sum * loader->kernels->int8_offset;
  }
  return offsets;
}

Matrix tw_load_matrix(Loader *loader, Sizes *sizes, size_t inputs, size_t rows) {
  const Stored stored = read_stored(loader);
  Matrix matrix = {stored.storage, MAX(stored.inputs, 1), stored.outputs, .scales = tw_read_array(loader, stored.outputs)};
  matrix.biases = tw_read_array(loader, matrix.outputs);
  if (!tw_require(loader, inputs > 0 && stored.inputs == inputs)) return matrix;

  const Kernels *kernels = loader->kernels;
  matrix.storage = storage_to_run(kernels, stored.storage);
  matrix.steps = inputs / step_inputs(matrix.storage);
  matrix.group_steps = stored.group_steps;
  if (matrix.storage == INT8) matrix.row_words = matrix.steps + 1;
  if (tw_has_pairs(matrix.storage)) {
    matrix.steps = ROUND_UP(matrix.steps, PAIRS_MULTIPLE);
    while (matrix.group_steps / 2 >= matrix.steps) matrix.group_steps /= 2;  // whole groups are rounded faster
    matrix.row_words = matrix.steps + (matrix.steps + matrix.group_steps - 1) / matrix.group_steps;
  }
  matrix.halves_are_free = loader->halves_are_free;
  matrix.column_multiple = matrix.storage >= GROUPED8 ? kernels->panel : kernels->lanes;
  matrix.offsets = activation_offsets(loader, &stored);
  pack(loader, &stored, &matrix);
  matrix.is_bare = !matrix.row_words && matrix.outputs % matrix.column_multiple == 0;
  for (size_t c = 0; matrix.is_bare && c < matrix.outputs; c++) matrix.is_bare = matrix.scales[c] == 1 && matrix.biases[c] == 0;
  sizes->gains_from_batches |= rows < BLOCK_ROWS;
  sizes->rounded = MAX(sizes->rounded, (uint64_t)rows * matrix.row_words);
  return matrix;
}
