// The STFT and its inverse, and the block that takes an encoder's samples through it.
//
// A real transform is a complex one of half its length, whose result is then untangled. Four hops
// go through side by side.

#include "stft.h"

typedef struct {
  Quad real, imag;
} Point;

static Point plus(Point a, Point b) { return (Point){a.real + b.real, a.imag + b.imag}; }
static Point minus(Point a, Point b) { return (Point){a.real - b.real, a.imag - b.imag}; }
static Point conjugate(Point z) { return (Point){z.real, -z.imag}; }
static Point times_minus_i(Point z) { return (Point){z.imag, -z.real}; }

static Point turned(Point z, Complex turn) {
  return (Point){z.real * turn.real - z.imag * turn.imag, z.real * turn.imag + z.imag * turn.real};
}

void tw_load_stft(Loader *loader, Stft *stft) {
  stft->twiddles = tw_read_array(loader, 2 * FFT_SAMPLES);
  stft->window = tw_read_array(loader, FFT_SAMPLES);
  for (size_t i = 1; i < FFT_POINTS; i++)
    stft->digit_reversed[i] = stft->digit_reversed[i / 4] / 4 + i % 4 * (FFT_POINTS / 4);
}

// Radix 4, in place, on input in digit-reversed order.
static void fft(const Complex *twiddles, Point z[FFT_POINTS]) {
  for (size_t quarter = 1; quarter < FFT_POINTS; quarter *= 4) {
    for (size_t i = 0; i < quarter; i++) {
      const size_t angle = i * (FFT_SAMPLES / 4 / quarter);
      const Complex once = twiddles[angle], twice = twiddles[2 * angle], thrice = twiddles[3 * angle];
      for (Point *at = z + i; at < z + FFT_POINTS; at += 4 * quarter) {
        const Point a = at[0];
        const Point b = turned(at[quarter], once);
        const Point c = turned(at[2 * quarter], twice);
        const Point d = turned(at[3 * quarter], thrice);
        at[0] = plus(plus(a, c), plus(b, d));
        at[quarter] = plus(minus(a, c), times_minus_i(minus(b, d)));
        at[2 * quarter] = minus(plus(a, c), plus(b, d));
        at[3 * quarter] = minus(minus(a, c), times_minus_i(minus(b, d)));
      }
    }
  }
}

// From bin k and its mirror image, twice the real transform's bin k. Given conjugates, it undoes that.
static Point untangle(const Stft *stft, size_t k, Point z, Point mirror) {
  const Point of_even_samples = plus(z, conjugate(mirror));
  const Point of_odd_samples = times_minus_i(minus(z, conjugate(mirror)));
  return plus(of_even_samples, turned(of_odd_samples, stft->twiddles[k]));
}

static Quad four_hops(const float *x) {
  return (Quad){x[0], x[HOP_SAMPLES], x[2 * HOP_SAMPLES], x[3 * HOP_SAMPLES]};
}

void tw_analyse(const Stft *stft, const float signal[SIGNAL_SAMPLES], Spectra *out) {
  for (size_t h = 0; h < HOPS; h += QUAD) {
    const float *x = signal + h * HOP_SAMPLES;
    Point z[FFT_POINTS];
    for (size_t n = 0; n < FFT_SAMPLES; n += 2)
      z[stft->digit_reversed[n / 2]] =
          (Point){four_hops(x + n) * stft->window[n], four_hops(x + n + 1) * stft->window[n + 1]};
    fft(stft->twiddles, z);
    for (size_t k = 0; k < BINS; k++) {
      const Point bin = untangle(stft, k, z[k % FFT_POINTS], z[(FFT_POINTS - k) % FFT_POINTS]);
      store_quad(&out->real[k][h], bin.real * 0.5f);
      store_quad(&out->imag[k][h], bin.imag * 0.5f);
    }
  }
}

// A real signal's first and last bins have no imaginary part.
static Point conjugate_bin(const Spectra *spectra, size_t k, size_t h) {
  const Quad imag = k % FFT_POINTS ? -load_quad(&spectra->imag[k][h]) : (Quad){0};
  return (Point){load_quad(&spectra->real[k][h]), imag};
}

// The inverse transform is the forward one, with its input and its output conjugated.
void tw_synthesise(const Stft *stft, const float window[FFT_SAMPLES], const Spectra *spectra,
                   const float overlap[OVERLAP_SAMPLES], float signal[SIGNAL_SAMPLES]) {
  memcpy(signal, overlap, sizeof(float) * OVERLAP_SAMPLES);
  memset(signal + OVERLAP_SAMPLES, 0, sizeof(float) * FRAME_SAMPLES);
  for (size_t h = 0; h < HOPS; h += QUAD) {
    Point z[FFT_POINTS];
    for (size_t k = 0; k < FFT_POINTS; k++)
      z[stft->digit_reversed[k]] =
          untangle(stft, k, conjugate_bin(spectra, k, h), conjugate_bin(spectra, FFT_POINTS - k, h));
    fft(stft->twiddles, z);
    for (size_t n = 0; n < FFT_SAMPLES; n += QUAD) {
      const Point first = conjugate(z[n / 2]), second = conjugate(z[n / 2 + 1]);
      const Quad weights = load_quad(window + n) * (1.0f / FFT_SAMPLES);
      for (size_t lane = 0; lane < QUAD; lane++) {
        float *to = signal + (h + lane) * HOP_SAMPLES + n;
        const Quad samples = {first.real[lane], first.imag[lane], second.real[lane], second.imag[lane]};
        store_quad(to, load_quad(to) + samples * weights);
      }
    }
  }
}

// ---- The encoder's block

typedef struct {
  Stft stft;
  size_t history_at;
} Analysis;

static void *load_analysis(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  Analysis *analysis = tw_allocate(loader, sizeof(Analysis));
  if (!analysis) return NULL;
  tw_require(loader, sizes->values == FRAME_SAMPLES);
  tw_load_stft(loader, &analysis->stft);
  analysis->history_at = tw_reserve_state(sizes, sizeof(float) * OVERLAP_SAMPLES);
  tw_reserve_temporary(sizes, SIGNAL_SAMPLES + sizeof(Spectra) / sizeof(float));
  sizes->values = HOPS * 2 * BINS;
  return analysis;
}

// It gives each hop's real parts and then its imaginary ones, as `Analysis.spectrum` in Python.
static void run_analysis(const void *block, Step *step) {
  const Analysis *analysis = block;
  Spectra *spectra = (Spectra *)(step->temporary + SIGNAL_SAMPLES);
  float *signal = step->temporary;
  for (size_t f = 0; f < step->count * step->frames; f++) {
    char *history = step->streams[f / step->frames]->state + analysis->history_at;
    memcpy(signal, history, sizeof(float) * OVERLAP_SAMPLES);
    memcpy(signal + OVERLAP_SAMPLES, step->x + f * FRAME_SAMPLES, sizeof(float) * FRAME_SAMPLES);
    memcpy(history, signal + FRAME_SAMPLES, sizeof(float) * OVERLAP_SAMPLES);
    tw_analyse(&analysis->stft, signal, spectra);
    for (size_t h = 0; h < HOPS; h++) {
      float *real = step->spare + (f * HOPS + h) * 2 * BINS;
      for (size_t k = 0; k < BINS; k++) real[k] = spectra->real[k][h];
      for (size_t k = 0; k < BINS; k++) real[BINS + k] = spectra->imag[k][h];
      real[1] += real[0] / 2;  // takes away a microphone's offset, which Hann spreads over two bins
      real[0] = 0;
    }
  }
  tw_swap(step);
}

const BlockKind tw_analysis = {load_analysis, run_analysis};
