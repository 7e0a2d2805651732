// The vocoder's STFT and its inverse, for the eight hops of one frame at once.
//
// Lane j of the complex FFT carries hop j in its real part, and hop j + 4 in its imaginary part.

#include "vocoder.h"

enum { LANES = HOPS / 2 };

void tw_load_stft(Loader *loader, Stft *stft) {
  stft->twiddles = tw_read_array(loader, FFT_SAMPLES);
  stft->window = tw_read_array(loader, FFT_SAMPLES);
  stft->synthesis_window = tw_read_array(loader, FFT_SAMPLES);
  for (size_t i = 1; i < FFT_SAMPLES; i++)
    stft->bit_reversed[i] = stft->bit_reversed[i / 2] / 2 + i % 2 * (FFT_SAMPLES / 2);
}

// Radix 2, in place, on input in bit-reversed order. With the parts exchanged it is the inverse.
static void fft(const Complex *twiddles, Quad *restrict real, Quad *restrict imag) {
  for (size_t half = 1; half < FFT_SAMPLES; half *= 2) {
    const size_t stride = FFT_SAMPLES / 2 / half;
    for (size_t first = 0; first < FFT_SAMPLES; first += 2 * half) {
      for (size_t i = 0; i < half; i++) {
        const Complex turn = twiddles[i * stride];
        const size_t even = first + i;
        const size_t odd = even + half;
        const Quad turned_real = real[odd] * turn.real - imag[odd] * turn.imag;
        const Quad turned_imag = real[odd] * turn.imag + imag[odd] * turn.real;
        real[odd] = real[even] - turned_real;
        imag[odd] = imag[even] - turned_imag;
        real[even] += turned_real;
        imag[even] += turned_imag;
      }
    }
  }
}

static Quad four_hops(const float *x) {
  return (Quad){x[0], x[HOP_SAMPLES], x[2 * HOP_SAMPLES], x[3 * HOP_SAMPLES]};
}

void tw_analyse(const Stft *stft, const float signal[SIGNAL_SAMPLES], FftSpace *space, Spectra *out) {
  Quad *real = space->real;
  Quad *imag = space->imag;
  for (size_t n = 0; n < FFT_SAMPLES; n++) {
    const float weight = stft->window[n] / 2;  // separating the two hops doubles each
    real[stft->bit_reversed[n]] = four_hops(signal + n) * weight;
    imag[stft->bit_reversed[n]] = four_hops(signal + LANES * HOP_SAMPLES + n) * weight;
  }
  fft(stft->twiddles, real, imag);
  for (size_t k = 0; k < BINS; k++) {
    const size_t mirror = (FFT_SAMPLES - k) % FFT_SAMPLES;
    store_quad(out->real[k], real[k] + real[mirror]);
    store_quad(out->imag[k], imag[k] - imag[mirror]);
    store_quad(out->real[k] + LANES, imag[k] + imag[mirror]);
    store_quad(out->imag[k] + LANES, real[mirror] - real[k]);
  }
}

void tw_synthesise(const Stft *stft, const Spectra *spectra, const float overlap[OVERLAP_SAMPLES],
                   FftSpace *space, float signal[SIGNAL_SAMPLES]) {
  Quad *real = space->real;
  Quad *imag = space->imag;
  for (size_t k = 0; k < BINS; k++) {
    const size_t mirror = (FFT_SAMPLES - k) % FFT_SAMPLES;
    const float has_imag = k != mirror;  // a real signal's first and last bins have none
    const Quad early_real = load_quad(spectra->real[k]);
    const Quad early_imag = load_quad(spectra->imag[k]) * has_imag;
    const Quad late_real = load_quad(spectra->real[k] + LANES);
    const Quad late_imag = load_quad(spectra->imag[k] + LANES) * has_imag;
    real[stft->bit_reversed[k]] = early_real - late_imag;
    imag[stft->bit_reversed[k]] = late_real + early_imag;
    real[stft->bit_reversed[mirror]] = early_real + late_imag;
    imag[stft->bit_reversed[mirror]] = late_real - early_imag;
  }
  fft(stft->twiddles, imag, real);

  memcpy(signal, overlap, sizeof(float) * OVERLAP_SAMPLES);
  memset(signal + OVERLAP_SAMPLES, 0, sizeof(float) * FRAME_SAMPLES);
  for (size_t n = 0; n < FFT_SAMPLES; n++) {
    const float weight = stft->synthesis_window[n] / FFT_SAMPLES;
    const Quad early = real[n] * weight;
    const Quad late = imag[n] * weight;
    for (size_t lane = 0; lane < LANES; lane++) {
      signal[lane * HOP_SAMPLES + n] += early[lane];
      signal[(LANES + lane) * HOP_SAMPLES + n] += late[lane];
    }
  }
}
