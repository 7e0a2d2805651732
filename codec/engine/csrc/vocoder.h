// What the files of the learned-phase vocoder share. The sizes are those of codec/spec/phase.py,
// and codec/dsp/learned_phase.py is the reference for the arithmetic.
//
// A frame's spectra are stored as [bin][hop], so that loops over the eight hops become vectors.

#ifndef TW_VOCODER_H
#define TW_VOCODER_H

#include <string.h>

#include "engine.h"

enum { FFT_SAMPLES = 512, HOP_SAMPLES = 160, HOPS = 8, BINS = FFT_SAMPLES / 2 + 1 };
enum { FRAME_SAMPLES = HOPS * HOP_SAMPLES, OVERLAP_SAMPLES = FFT_SAMPLES - HOP_SAMPLES };
enum { SIGNAL_SAMPLES = FRAME_SAMPLES + OVERLAP_SAMPLES };
enum { PHASE_BINS = 128, SEEN_BINS = 160, PAST_HOPS = 2, FEATURES = 5 };
enum { GROUP_BINS = 4, GROUPS = PHASE_BINS / GROUP_BINS, STEM_BINS = 16, STEM_MARGIN = 6 };
enum { CHANNELS = 48, CONTEXT_WIDTH = 96, BLOCKS = 4 };

#define LOG_FLOOR (-9.0f)

typedef struct {
  float real, imag;
} Complex;

// Ends in a spare row, so that a kernel may finish its last vector.
typedef float Spectrogram[BINS + 1][HOPS];

// Half of a bin's hops. Every CPU that the engine runs on has vectors this wide.
typedef float Quad __attribute__((vector_size(16)));

static inline Quad load_quad(const float *from) {
  Quad x;
  memcpy(&x, from, sizeof x);
  return x;
}

static inline void store_quad(float *to, Quad x) { memcpy(to, &x, sizeof x); }

static inline float clamp(float x, float low, float high) {
  x = MAX(x, low);
  return MIN(x, high);
}

// Each bin's mean over the `span` bins around it.
void tw_local_mean(const Spectrogram x, size_t span, size_t bins, Spectrogram out);

// ---- The network (vocoder_network.c)

typedef struct {
  Matrix context, modulation, stem, blocks[BLOCKS], output;
  const float *hop_bias, *group_bias;
  float ones[MAX_PANEL], zeros[MAX_PANEL];
} PhaseNetwork;

// The phase steps of one bin. The length of each is the network's confidence.
typedef struct {
  Complex in_time, to_next_bin;
} PhaseSteps;

typedef struct {
  float context[HOPS][CONTEXT_WIDTH];
  float modulation[HOPS][2 * CHANNELS];
  float x[HOPS][GROUPS][CHANNELS];
  union {
    struct {
      Spectrogram floored, mean;
      float features[HOPS][STEM_MARGIN + SEEN_BINS][FEATURES];
    };
    float padded[HOPS][GROUPS + 2][CHANNELS];
  };
} NetworkSpace;

void tw_load_phase_network(Loader *loader, Sizes *sizes, PhaseNetwork *network);

// `past` holds the last frame's last hops less LOG_FLOOR, and is moved on by a frame.
void tw_predict_steps(const Step *step, const PhaseNetwork *network, const Spectrogram log_magnitude,
                      float past[SEEN_BINS][PAST_HOPS], NetworkSpace *space,
                      PhaseSteps out[HOPS][PHASE_BINS]);

// ---- A frame's Fourier transforms (vocoder_stft.c)

typedef struct {
  const Complex *twiddles;  // exp(-2 pi i k / FFT_SAMPLES), for k below FFT_SAMPLES / 2
  const float *window, *synthesis_window;
  uint16_t bit_reversed[FFT_SAMPLES];
} Stft;

typedef struct {
  Spectrogram real, imag;
} Spectra;

// One complex transform serves two hops, so four side by side serve a frame.
typedef struct {
  Quad real[FFT_SAMPLES], imag[FFT_SAMPLES];
} FftSpace;

void tw_load_stft(Loader *loader, Stft *stft);
void tw_analyse(const Stft *stft, const float signal[SIGNAL_SAMPLES], FftSpace *space, Spectra *out);

// Overlap-adds a frame's hops onto `overlap`, which the last frame's hops left.
void tw_synthesise(const Stft *stft, const Spectra *spectra, const float overlap[OVERLAP_SAMPLES],
                   FftSpace *space, float signal[SIGNAL_SAMPLES]);

#endif
