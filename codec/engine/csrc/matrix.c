// The product of some rows of activations with a matrix, in pieces that threads can share.

#include "engine.h"

// With help, a product is cut into this many pieces if it can be, so that the threads finish together.
enum { SHARED_PIECES = 8 };

typedef struct {
  const Kernels *kernels;
  const Matrix *matrix;
  Rows rows;
  float *rounded;  // each row as the matrix takes it, if that is not in floats
  float *out;
  Output how;
  size_t count, block_rows, piece_columns, column_pieces;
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

// Finds each row of a block in `rounded`, and first puts it there if `writes` is set. A row's scales
// are its own, so its result depends on neither chunk nor batch. A convolution's rows overlap, and
// where they do so by whole groups, each group is rounded once.
static void rounded_rows(const Multiplication *m, size_t block, bool writes, const void **starts) {
  const Matrix *matrix = m->matrix;
  const Rows *rows = &m->rows;
  const size_t first = block * m->block_rows, count = MIN(m->count - first, m->block_rows);
  const size_t group = 2 * matrix->group_steps;
  const bool share_groups =
      tw_has_pairs(matrix->storage) && rows->stride <= matrix->inputs && (rows->stride | matrix->inputs) % group == 0;
  const size_t stride = rows->stride / group * (1 + matrix->group_steps);
  find_rows(rows, first, count, starts);
  for (size_t r = 0, run; r < count; r += run) {
    run = share_groups ? MIN(count - r, rows->group_rows - (first + r) % rows->group_rows) : 1;
    float *to = m->rounded + (first + r) * matrix->row_words;
    if (writes && matrix->storage == INT8) to[matrix->steps] = m->kernels->round_to_int8(starts[r], matrix->inputs, to);
    else if (writes) m->kernels->round_to_pairs(starts[r], (run - 1) * rows->stride + matrix->inputs, group, to);
    for (size_t i = 0; i < run; i++) starts[r + i] = to + i * stride;
  }
}

static void round_block(const void *context, size_t block, size_t thread) {
  (void)thread;
  const void *starts[BLOCK_ROWS];
  rounded_rows(context, block, true, starts);
}

// `product` has its rows and its place to write. This takes it through all the steps of one panel.
static void multiply_panel(const Kernels *kernels, const Matrix *matrix, size_t column, Product *product) {
  product->next = matrix->quarters + column / PANEL_VECTORS * tw_column_bytes(matrix->storage, matrix->steps);
  for (size_t first = 0; first < matrix->steps; first += BLOCK_STEPS) {
    product->first_step = first + (tw_has_pairs(matrix->storage) ? first / matrix->group_steps : 0);
    product->steps = MIN(matrix->steps - first, BLOCK_STEPS);
    product->accumulate = first > 0;
    product->b = product->next;
    product->next += kernels->lanes * tw_column_bytes(matrix->storage, product->steps);
    kernels->product(product);
    product->finished = NULL;
  }
}

static void multiply_piece(const void *context, size_t piece, size_t thread) {
  (void)thread;
  const Multiplication *m = context;
  const Kernels *kernels = m->kernels;
  const Matrix *matrix = m->matrix;
  const size_t first_row = piece / m->column_pieces * m->block_rows;
  const size_t rows = MIN(m->count - first_row, m->block_rows);
  const void *starts[BLOCK_ROWS];
  if (matrix->row_words) rounded_rows(m, piece / m->column_pieces, m->column_pieces == 1, starts);
  else find_rows(&m->rows, first_row, rows, starts);
  float row_scales[BLOCK_ROWS];
  for (size_t r = 0; matrix->storage == INT8 && r < rows; r++) row_scales[r] = ((const float *)starts[r])[matrix->steps];
  const bool needs_finish = !matrix->is_bare || m->how.activation || m->how.accumulate;

  _Alignas(64) float sums[BLOCK_ROWS * MAX_PANEL];
  Product product = {matrix->storage, rows, .a = starts, .group_steps = matrix->group_steps, .finished_stride = m->how.stride};
  product.halves_are_free = matrix->halves_are_free;
  product.vector_stride = product.next_stride = matrix->quarter_bytes;
  product.out_stride = needs_finish ? kernels->panel : m->how.stride;
  const size_t first_column = piece % m->column_pieces * m->piece_columns;
  const size_t end_column = MIN(first_column + m->piece_columns, matrix->outputs);
  for (size_t column = first_column; column < end_column; column += kernels->panel) {
    const size_t columns = MIN(end_column - column, kernels->panel);
    float *out = m->out + first_row * m->how.stride + column;
    product.columns = columns == kernels->panel ? columns : ROUND_UP(columns, matrix->column_multiple);
    product.out = needs_finish ? sums : out;
    product.finished = needs_finish ? out : NULL;
    multiply_panel(kernels, matrix, column, &product);
    if (!needs_finish) continue;
    kernels->finish(&(Finish){
        .rows = rows,
        .columns = columns,
        .sums = sums,
        .offsets = matrix->offsets + column,
        .scales = matrix->scales + column,
        .biases = matrix->biases + column,
        .row_scales = matrix->storage == INT8 ? row_scales : NULL,
        .activation = m->how.activation,
        .out = out,
        .out_stride = m->how.stride,
        .accumulate = m->how.accumulate,
    });
  }
}

static size_t divide_up(size_t x, size_t by) { return (x + by - 1) / by; }

void tw_multiply(const Step *step, const Matrix *matrix, Rows rows, float *out, Output how) {
  if (!how.stride) how.stride = matrix->outputs;
  Multiplication m = {step->kernels, matrix, rows, step->rounded, out, how, .count = rows.groups * rows.group_rows};
  m.block_rows = divide_up(m.count, divide_up(m.count, BLOCK_ROWS));
  const size_t row_blocks = divide_up(m.count, m.block_rows);
  const size_t cuts = tw_has_help(step->team) ? divide_up(SHARED_PIECES, row_blocks) : 1;
  m.piece_columns = ROUND_UP(divide_up(matrix->outputs, cuts), MAX_PANEL);
  m.column_pieces = divide_up(matrix->outputs, m.piece_columns);
  // A piece that has its rows to itself rounds them, while they are in its cache.
  if (matrix->row_words && m.column_pieces > 1) tw_share(step->team, round_block, &m, row_blocks);
  tw_share(step->team, multiply_piece, &m, row_blocks * m.column_pieces);
}
