// The phase network, for one frame of one stream.

#include "vocoder_network.h"

#include "vocoder_math.h"

#define LOG_FLOOR (-9.0f)

enum { SHAPE_BINS = 13, FEATURE_ROW = (STEM_MARGIN + SEEN_BINS) * FEATURES };
enum { BLOCK_HOPS = MAX_RUNS * WINOGRAD_OUTPUTS / GROUPS };

static const size_t DILATIONS[BLOCKS] = {1, 2, 1, 1};

// Streams run on threads of their own, so a layer must not need the step's one buffer for rounding.
static Matrix load_layer(Loader *loader, Sizes *sizes, size_t inputs, size_t outputs) {
  const Matrix layer = tw_load_matrix(loader, sizes, inputs, 0);
  tw_require(loader, layer.outputs == outputs && !layer.row_words);
  return layer;
}

void tw_load_phase_network(Loader *loader, Sizes *sizes, PhaseNetwork *network) {
  const size_t channels = network->channels = tw_read_word(loader, 1, MAX_CHANNELS);
  const size_t context_width = network->context_width = tw_read_word(loader, 1, MAX_CONTEXT_WIDTH);
  network->context = load_layer(loader, sizes, SEEN_BINS * FEATURES, context_width);
  network->modulation = load_layer(loader, sizes, context_width, 2 * channels);
  network->stem = load_layer(loader, sizes, STEM_BINS * FEATURES, channels);
  for (size_t i = 0; i < BLOCKS; i++) {
    network->blocks[i] = tw_load_fast_convolution(loader, sizes, 3, channels);
    tw_require(loader, network->blocks[i].outputs == channels);
  }
  network->output = load_layer(loader, sizes, channels, 4 * GROUP_BINS);
  network->hop_bias = tw_read_array(loader, HOPS * context_width);
  network->group_bias = tw_read_array(loader, GROUPS * channels);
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
  local_mean(space->floored, SHAPE_BINS, SEEN_BINS, space->mean);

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
  const size_t width = network->context_width;
  memcpy(space->context, network->hop_bias, sizeof(float) * HOPS * width);
  const Rows hops = tw_rows((float *)space->features + STEM_MARGIN * FEATURES, HOPS, FEATURE_ROW);
  tw_multiply(step, &network->context, hops, space->context, (Output){.accumulate = true});
  step->kernels->gelu(space->context, HOPS * width, space->context);
  tw_multiply(step, &network->modulation, tw_rows(space->context, HOPS, width), space->modulation, (Output){0});
}

// A hop's first group in `x`, which has MAX_DILATION groups of zeros on either side.
static float *groups_of(const PhaseNetwork *network, NetworkSpace *space, size_t hop) {
  return space->x + (hop * PADDED_GROUPS + MAX_DILATION) * network->channels;
}

static void run_stem(const Step *step, const PhaseNetwork *network, size_t hop, NetworkSpace *space) {
  const size_t channels = network->channels;
  float *stem = space->stem;
  memcpy(stem, network->group_bias, sizeof(float) * GROUPS * channels);
  const Rows groups = tw_rows((float *)space->features[hop], GROUPS, GROUP_BINS * FEATURES);
  tw_multiply(step, &network->stem, groups, stem, (Output){.accumulate = true});
  step->kernels->gelu(stem, GROUPS * channels, stem);
  const float *gain = space->modulation + hop * 2 * channels;
  const float *shift = gain + channels;
  float *x = groups_of(network, space, hop);
  for (size_t g = 0; g < GROUPS; g++, x += channels, stem += channels)
    for (size_t c = 0; c < channels; c += QUAD)
      store_quad(x + c, load_quad(stem + c) * (1 + load_quad(gain + c)) + load_quad(shift + c));
}

// x += gelu(convolution(x)), in as many hops as make MAX_RUNS runs. A dilated convolution is a plain
// one over each of `dilation` interleaved sequences of groups.
static void run_block(const Kernels *kernels, const PhaseNetwork *network, size_t block, size_t first_hop,
                      NetworkSpace *space) {
  const size_t dilation = DILATIONS[block];
  const size_t stride = dilation * network->channels;
  Runs runs = {.input_stride = stride};
  for (size_t hop = first_hop; hop < first_hop + BLOCK_HOPS; hop++) {
    for (size_t group = 0; group < GROUPS; group += dilation * WINOGRAD_OUTPUTS) {
      for (size_t sequence = 0; sequence < dilation; sequence++, runs.count++) {
        runs.outputs[runs.count] = groups_of(network, space, hop) + (group + sequence) * network->channels;
        runs.inputs[runs.count] = runs.outputs[runs.count] - stride;
      }
    }
  }
  const Output residual = {.activation = GELU, .accumulate = true, .stride = stride};
  tw_convolve_runs(kernels, &network->blocks[block], &runs, residual, space->points);
}

void tw_predict_steps(const Step *step, const PhaseNetwork *network, const Spectrogram log_magnitude,
                      float past[SEEN_BINS][PAST_HOPS], NetworkSpace *space,
                      PhaseSteps out[HOPS][PHASE_BINS]) {
  const size_t hop_stride = PADDED_GROUPS * network->channels;
  make_features(step->kernels, log_magnitude, past, space);
  find_modulation(step, network, space);
  memset(space->x, 0, sizeof(float) * HOPS * hop_stride);
  for (size_t hop = 0; hop < HOPS; hop++) run_stem(step, network, hop, space);
  for (size_t hop = 0; hop < HOPS; hop += BLOCK_HOPS)
    for (size_t block = 0; block < BLOCKS; block++) run_block(step->kernels, network, block, hop, space);
  const Rows groups = {groups_of(network, space, 0), HOPS, GROUPS, hop_stride, network->channels};
  tw_multiply(step, &network->output, groups, (float *)out, (Output){0});
}
