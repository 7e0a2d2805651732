// Short convolutions by Winograd's method: transform the tokens of each run of four outputs into
// points, multiply each point by a matrix of its own, and transform the products back.

#include "engine.h"

FastConvolution tw_load_fast_convolution(Loader *loader, Sizes *sizes, size_t taps, size_t inputs) {
  FastConvolution c = {.taps = taps, .inputs = inputs, .outputs = tw_read_word(loader, 1, MAX_WIDTH)};
  if (!tw_require(loader, (taps == 2 || taps == 3) && inputs % MAX_LANES == 0 && c.outputs % MAX_LANES == 0)) return c;
  for (size_t point = 0; point < taps + 3; point++) {
    c.at_point[point] = tw_load_matrix(loader, &(Sizes){0}, inputs, 0);
    tw_require(loader, c.at_point[point].outputs == c.outputs);
  }
  c.biases = tw_read_array(loader, c.outputs);
  sizes->thread_floats = MAX(sizes->thread_floats, FAST_CONVOLUTION_FLOATS((uint64_t)inputs, c.outputs));
  return c;
}

void tw_convolve_runs(const Kernels *kernels, const FastConvolution *c, const Runs *runs, Output how, float *space) {
  const size_t points = c->taps + 3;
  // A spare vector keeps the rows of a product from falling in the same sets of the cache. Rows that
  // will be rounded need none, and are rounded faster without it.
  const size_t input_row = c->inputs + (c->at_point[0].row_words ? 0 : MAX_LANES);
  const size_t point_floats = runs->count * input_row + MAX_LANES;
  const size_t product_row = points * c->outputs + MAX_LANES;
  float *products = space + points * point_floats;

  Transform in = {c->taps, c->inputs, .token_stride = runs->input_stride, .point_stride = point_floats};
  for (size_t r = 0; r < runs->count; r++) {
    in.tokens = (float *)runs->inputs[r];
    in.points = space + r * input_row;
    kernels->to_points(&in);
  }

  const Step alone = {.kernels = kernels, .rounded = products + runs->count * product_row};
  for (size_t point = 0; point < points; point++) {
    const Rows rows = tw_rows(space + point * point_floats, runs->count, input_row);
    tw_multiply(&alone, &c->at_point[point], rows, products + point * c->outputs, (Output){.stride = product_row});
  }

  Transform out = {c->taps, c->outputs, .token_stride = how.stride, .point_stride = c->outputs};
  for (size_t r = 0; r < runs->count; r++) {
    out.tokens = runs->outputs[r];
    out.points = products + r * product_row;
    kernels->from_points(&out, c->biases, how.activation, how.accumulate);
  }
}
