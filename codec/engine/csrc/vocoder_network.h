// The network that predicts the vocoder's phase steps. The sizes are those of codec/spec/phase.py.

#ifndef TW_VOCODER_NETWORK_H
#define TW_VOCODER_NETWORK_H

#include "stft.h"

enum { PHASE_BINS = 128, SEEN_BINS = 160, PAST_HOPS = 2, FEATURES = 5 };
enum { GROUP_BINS = 4, GROUPS = PHASE_BINS / GROUP_BINS, STEM_BINS = 16, STEM_MARGIN = 6 };
enum { MAX_CHANNELS = 48, MAX_CONTEXT_WIDTH = 96, BLOCKS = 4, MAX_DILATION = 2 };
enum { PADDED_GROUPS = MAX_DILATION + GROUPS + MAX_DILATION };

typedef struct {
  size_t channels, context_width;
  Matrix context, modulation, stem, output;
  FastConvolution blocks[BLOCKS];
  const float *hop_bias, *group_bias;
} PhaseNetwork;

// The phase steps of one bin. The length of each is the network's confidence.
typedef struct {
  Complex in_time, to_next_bin;
} PhaseSteps;

// A narrower network fills only the start of each flat array.
typedef struct {
  float context[HOPS * MAX_CONTEXT_WIDTH];
  float modulation[HOPS * 2 * MAX_CHANNELS];
  float x[HOPS * PADDED_GROUPS * MAX_CHANNELS];
  union {
    struct {
      Spectrogram floored, mean;
      float features[HOPS][STEM_MARGIN + SEEN_BINS][FEATURES];
      float stem[GROUPS * MAX_CHANNELS];
    };
    float points[FAST_CONVOLUTION_FLOATS(MAX_CHANNELS, MAX_CHANNELS)];
  };
} NetworkSpace;

void tw_load_phase_network(Loader *loader, Sizes *sizes, PhaseNetwork *network);

// `past` holds the last frame's last hops as heights above silence, and is moved on by a frame.
void tw_predict_steps(const Step *step, const PhaseNetwork *network, const Spectrogram log_magnitude,
                      float past[SEEN_BINS][PAST_HOPS], NetworkSpace *space,
                      PhaseSteps out[HOPS][PHASE_BINS]);

#endif
