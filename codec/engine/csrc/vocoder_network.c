// The phase network, for one frame of one stream.

#include "vocoder.h"

enum { SHAPE_BINS = 13, FEATURE_ROW = (STEM_MARGIN + SEEN_BINS) * FEATURES };

static const size_t DILATIONS[BLOCKS] = {1, 2, 1, 1};
static const int NEIGHBOUR_HOPS[FEATURES - 1] = {-2, -1, 1, 2};

// Streams run on threads of their own, so a layer must not need the step's one buffer for rounding.
static Matrix load_layer(Loader *loader, Sizes *sizes, size_t inputs, size_t outputs) {
  const Matrix layer = tw_load_matrix(loader, sizes, inputs, 0);
  tw_require(loader, layer.outputs == outputs && layer.storage <= FLOAT16);
  return layer;
}

void tw_load_phase_network(Loader *loader, Sizes *sizes, PhaseNetwork *network) {
  network->context = load_layer(loader, sizes, SEEN_BINS * FEATURES, CONTEXT_WIDTH);
  network->modulation = load_layer(loader, sizes, CONTEXT_WIDTH, 2 * CHANNELS);
  network->stem = load_layer(loader, sizes, STEM_BINS * FEATURES, CHANNELS);
  for (size_t i = 0; i < BLOCKS; i++)
    network->blocks[i] = load_layer(loader, sizes, 3 * CHANNELS, CHANNELS);
  network->output = load_layer(loader, sizes, CHANNELS, 4 * GROUP_BINS);
  network->hop_bias = tw_read_array(loader, HOPS * CONTEXT_WIDTH);
  network->group_bias = tw_read_array(loader, GROUPS * CHANNELS);
  for (size_t i = 0; i < MAX_PANEL; i++) network->ones[i] = 1;
}

// Each bin's shape against its surroundings, and how it differs in the hops around.
static void make_features(const Kernels *kernels, const Spectrogram log_magnitude,
                          float past[SEEN_BINS][PAST_HOPS], NetworkSpace *space) {
  for (size_t k = 0; k < BINS; k++)
    for (size_t h = 0; h < HOPS; h++) space->floored[k][h] = MAX(log_magnitude[k][h], LOG_FLOOR);

  float level[MAX_LANES] = {0};
  kernels->exp((float *)space->floored, BINS * HOPS, (float *)space->mean);
  for (size_t k = 0; k < BINS; k++)
    for (size_t h = 0; h < HOPS; h++) level[h] += space->mean[k][h];
  kernels->log(level, HOPS, level);
  tw_local_mean(space->floored, SHAPE_BINS, SEEN_BINS, space->mean);

  for (size_t h = 0; h < HOPS; h++) memset(space->features[h], 0, sizeof(float) * STEM_MARGIN * FEATURES);
  for (size_t k = 0; k < SEEN_BINS; k++) {
    float track[PAST_HOPS + HOPS + 2];  // this bin over time, with its last hop repeated
    float *now = track + PAST_HOPS;
    for (size_t h = 0; h < PAST_HOPS; h++) track[h] = past[k][h] + LOG_FLOOR;
    for (size_t h = 0; h < HOPS + 2; h++) now[h] = space->floored[k][MIN(h, HOPS - 1)];
    for (size_t h = 0; h < PAST_HOPS; h++) past[k][h] = track[HOPS + h] - LOG_FLOOR;
    for (int h = 0; h < HOPS; h++) {
      float *features = space->features[h][STEM_MARGIN + k];
      const float mean = space->mean[k][h];
      features[0] = 1.5f * (now[h] - mean) + 0.15f * (mean - level[h] + 5);
      for (size_t i = 1; i < FEATURES; i++)
        features[i] = 0.5f * clamp(now[h + NEIGHBOUR_HOPS[i - 1]] - now[h], -3, 3);
    }
  }
}

// x = gelu(x + rows * layer), where `x` starts as a bias that differs from row to row.
static void add_and_activate(const Step *step, const PhaseNetwork *network, const Matrix *layer,
                             Rows rows, float *x) {
  tw_multiply(step, layer, rows, x, (Output){.accumulate = true});
  step->kernels->finish(&(Finish){
      .rows = rows.groups * rows.group_rows * layer->outputs / MAX_PANEL,
      .columns = MAX_PANEL,
      .sums = x,
      .scales = network->ones,
      .biases = network->zeros,
      .activation = GELU,
      .out = x,
      .out_stride = MAX_PANEL,
  });
}

// A dilated convolution is a plain one over each of `dilation` interleaved sequences of groups.
static void run_block(const Step *step, const Matrix *layer, size_t dilation, NetworkSpace *space) {
  const size_t length = GROUPS / dilation;
  const size_t bytes = sizeof(float) * CHANNELS;
  for (size_t first = 0; first < dilation; first++) {
    for (size_t h = 0; h < HOPS; h++) {
      memset(space->padded[h][0], 0, bytes);
      for (size_t i = 0; i < length; i++)
        memcpy(space->padded[h][1 + i], space->x[h][first + i * dilation], bytes);
      memset(space->padded[h][1 + length], 0, bytes);
    }
    const Rows taps = {(float *)space->padded, HOPS, length, (GROUPS + 2) * CHANNELS, CHANNELS};
    const Output residual = {.activation = GELU, .accumulate = true, .stride = dilation * CHANNELS};
    tw_multiply(step, layer, taps, (float *)space->x + first * CHANNELS, residual);
  }
}

void tw_predict_steps(const Step *step, const PhaseNetwork *network, const Spectrogram log_magnitude,
                      float past[SEEN_BINS][PAST_HOPS], NetworkSpace *space,
                      PhaseSteps out[HOPS][PHASE_BINS]) {
  make_features(step->kernels, log_magnitude, past, space);
  const float *features = (float *)space->features;
  float *context = (float *)space->context;
  float *x = (float *)space->x;

  memcpy(context, network->hop_bias, sizeof space->context);
  const Rows hops = tw_rows(features + STEM_MARGIN * FEATURES, HOPS, FEATURE_ROW);
  add_and_activate(step, network, &network->context, hops, context);
  const Rows contexts = tw_rows(context, HOPS, CONTEXT_WIDTH);
  tw_multiply(step, &network->modulation, contexts, (float *)space->modulation, (Output){0});

  for (size_t h = 0; h < HOPS; h++) memcpy(space->x[h], network->group_bias, sizeof space->x[h]);
  const Rows groups = {features, HOPS, GROUPS, FEATURE_ROW, GROUP_BINS * FEATURES};
  add_and_activate(step, network, &network->stem, groups, x);
  for (size_t h = 0; h < HOPS; h++) {
    const float *gain = space->modulation[h];
    const float *shift = gain + CHANNELS;
    for (size_t g = 0; g < GROUPS; g++)
      for (size_t c = 0; c < CHANNELS; c++) space->x[h][g][c] = space->x[h][g][c] * (1 + gain[c]) + shift[c];
  }

  for (size_t i = 0; i < BLOCKS; i++) run_block(step, &network->blocks[i], DILATIONS[i], space);
  tw_multiply(step, &network->output, tw_rows(x, HOPS * GROUPS, CHANNELS), (float *)out, (Output){0});
}
