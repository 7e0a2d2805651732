// The phase network, for one frame of one stream.

#include "vocoder.h"

enum { SHAPE_BINS = 13, FEATURE_ROW = (STEM_MARGIN + SEEN_BINS) * FEATURES };
enum { BLOCK_HOPS = MAX_RUNS * WINOGRAD_OUTPUTS / GROUPS };

static const size_t DILATIONS[BLOCKS] = {1, 2, 1, 1};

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
  for (size_t i = 0; i < BLOCKS; i++) {
    network->blocks[i] = tw_load_fast_convolution(loader, sizes, 3, CHANNELS);
    tw_require(loader, network->blocks[i].outputs == CHANNELS);
  }
  network->output = load_layer(loader, sizes, CHANNELS, 4 * GROUP_BINS);
  network->hop_bias = tw_read_array(loader, HOPS * CONTEXT_WIDTH);
  network->group_bias = tw_read_array(loader, GROUPS * CHANNELS);
}

static Quad clamp_quad(Quad x, float low, float high) {
#pragma GCC unroll 1  // left as a loop, it becomes two instructions
  for (size_t i = 0; i < QUAD; i++) x[i] = clamp(x[i], low, high);
  return x;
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
      const Quad neighbours = {now[h - 2], now[h - 1], now[h + 1], now[h + 2]};
      store_quad(features + 1, 0.5f * clamp_quad(neighbours - now[h], -3, 3));
    }
  }
}

// Each hop's gains and shifts, from all of its bins.
static void find_modulation(const Step *step, const PhaseNetwork *network, NetworkSpace *space) {
  float *context = (float *)space->context;
  memcpy(context, network->hop_bias, sizeof space->context);
  const Rows hops = tw_rows((float *)space->features + STEM_MARGIN * FEATURES, HOPS, FEATURE_ROW);
  tw_multiply(step, &network->context, hops, context, (Output){.accumulate = true});
  step->kernels->gelu(context, HOPS * CONTEXT_WIDTH, context);
  const Rows contexts = tw_rows(context, HOPS, CONTEXT_WIDTH);
  tw_multiply(step, &network->modulation, contexts, (float *)space->modulation, (Output){0});
}

static void run_stem(const Step *step, const PhaseNetwork *network, size_t hop, NetworkSpace *space) {
  float *stem = (float *)space->stem;
  memcpy(stem, network->group_bias, sizeof space->stem);
  const Rows groups = tw_rows((float *)space->features[hop], GROUPS, GROUP_BINS * FEATURES);
  tw_multiply(step, &network->stem, groups, stem, (Output){.accumulate = true});
  step->kernels->gelu(stem, GROUPS * CHANNELS, stem);
  const float *gain = space->modulation[hop];
  const float *shift = gain + CHANNELS;
  memset(space->x[hop], 0, sizeof space->x[hop]);
  for (size_t g = 0; g < GROUPS; g++)
    for (size_t c = 0; c < CHANNELS; c++)
      space->x[hop][MAX_DILATION + g][c] = space->stem[g][c] * (1 + gain[c]) + shift[c];
}

// x += gelu(convolution(x)), in as many hops as make MAX_RUNS runs. A dilated convolution is a plain
// one over each of `dilation` interleaved sequences of groups.
static void run_block(const Kernels *kernels, const FastConvolution *block, size_t dilation,
                      size_t first_hop, NetworkSpace *space) {
  const size_t stride = dilation * CHANNELS;
  Runs runs = {.input_stride = stride};
  for (size_t hop = first_hop; hop < first_hop + BLOCK_HOPS; hop++) {
    for (size_t group = 0; group < GROUPS; group += dilation * WINOGRAD_OUTPUTS) {
      for (size_t sequence = 0; sequence < dilation; sequence++, runs.count++) {
        runs.outputs[runs.count] = (float *)space->x[hop] + (MAX_DILATION + group + sequence) * CHANNELS;
        runs.inputs[runs.count] = runs.outputs[runs.count] - stride;
      }
    }
  }
  const Output residual = {.activation = GELU, .accumulate = true, .stride = stride};
  tw_convolve_runs(kernels, block, &runs, residual, space->points);
}

void tw_predict_steps(const Step *step, const PhaseNetwork *network, const Spectrogram log_magnitude,
                      float past[SEEN_BINS][PAST_HOPS], NetworkSpace *space,
                      PhaseSteps out[HOPS][PHASE_BINS]) {
  make_features(step->kernels, log_magnitude, past, space);
  find_modulation(step, network, space);
  for (size_t hop = 0; hop < HOPS; hop++) run_stem(step, network, hop, space);
  for (size_t hop = 0; hop < HOPS; hop += BLOCK_HOPS)
    for (size_t block = 0; block < BLOCKS; block++)
      run_block(step->kernels, &network->blocks[block], DILATIONS[block], hop, space);
  const size_t hop_stride = sizeof space->x[0] / sizeof(float);
  const Rows groups = {(float *)space->x + MAX_DILATION * CHANNELS, HOPS, GROUPS, hop_stride, CHANNELS};
  tw_multiply(step, &network->output, groups, (float *)out, (Output){0});
}
