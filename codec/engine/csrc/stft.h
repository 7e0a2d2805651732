// The STFT of a spectral model, for the eight hops of one frame at once. The sizes are those of
// codec/spec/phase.py.
//
// A frame's spectra are stored as [bin][hop], so that loops over the hops become vectors.

#ifndef TW_STFT_H
#define TW_STFT_H

#include <string.h>

#include "engine.h"

enum { FFT_SAMPLES = 512, HOP_SAMPLES = 160, HOPS = 8, BINS = FFT_SAMPLES / 2 + 1 };
enum { FRAME_SAMPLES = HOPS * HOP_SAMPLES, OVERLAP_SAMPLES = FFT_SAMPLES - HOP_SAMPLES };
enum { SIGNAL_SAMPLES = FRAME_SAMPLES + OVERLAP_SAMPLES };
enum { FFT_POINTS = FFT_SAMPLES / 2 };  // each is an even sample, plus i times the next

typedef struct {
  float real, imag;
} Complex;

// Ends in a spare row, so that a kernel may finish its last vector.
typedef float Spectrogram[BINS + 1][HOPS];

typedef struct {
  Spectrogram real, imag;
} Spectra;

// Half of a bin's hops. Every CPU that the engine runs on has vectors this wide.
typedef float Quad __attribute__((vector_size(16)));
enum { QUAD = 4 };

static inline Quad load_quad(const float *from) {
  Quad x;
  memcpy(&x, from, sizeof x);
  return x;
}

static inline void store_quad(float *to, Quad x) { memcpy(to, &x, sizeof x); }

typedef struct {
  const Complex *twiddles;  // exp(-2 pi i k / FFT_SAMPLES)
  const float *window;
  uint16_t digit_reversed[FFT_POINTS];
} Stft;

void tw_load_stft(Loader *loader, Stft *stft);
void tw_analyse(const Stft *stft, const float signal[SIGNAL_SAMPLES], Spectra *out);

// Overlap-adds a frame's hops onto `overlap`, which the last frame's hops left.
void tw_synthesise(const Stft *stft, const float window[FFT_SAMPLES], const Spectra *spectra,
                   const float overlap[OVERLAP_SAMPLES], float signal[SIGNAL_SAMPLES]);

#endif
