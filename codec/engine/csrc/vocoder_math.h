// The arithmetic that the vocoder and its network share.

#ifndef TW_VOCODER_MATH_H
#define TW_VOCODER_MATH_H

#include "stft.h"

static inline float clamp(float x, float low, float high) {
  x = MAX(x, low);
  return MIN(x, high);
}

static inline Quad bin_or_zero(const Spectrogram x, size_t k, size_t h) {
  return k < BINS ? load_quad(&x[k][h]) : (Quad){0};  // below the first bin, `k` has wrapped around
}

// Each bin's mean over the `span` bins around it.
//
// A running sum of powers would lose the quiet bins beside loud ones, so nothing is subtracted. The
// windows of `span` bins in a row share one bin, and each is a sum up to it plus a sum beyond it.
static inline void local_mean(const Spectrogram x, size_t span, size_t bins, Spectrogram out) {
  const size_t reach = span / 2;
  for (size_t first = 0; first < bins; first += span) {
    Quad early = {0}, late = {0};
    for (size_t k = first + span; k-- > first;) {
      early += bin_or_zero(x, k - reach, 0);
      late += bin_or_zero(x, k - reach, QUAD);
      if (k >= bins) continue;
      store_quad(out[k], early);
      store_quad(out[k] + QUAD, late);
    }
    early = late = (Quad){0};
    for (size_t k = first; k < MIN(first + span, bins); k++) {
      const float share = 1.0f / (int)(MIN(k, reach) + 1 + MIN(BINS - 1 - k, reach));
      store_quad(out[k], (load_quad(out[k]) + early) * share);
      store_quad(out[k] + QUAD, (load_quad(out[k] + QUAD) + late) * share);
      early += bin_or_zero(x, k + reach + 1, 0);
      late += bin_or_zero(x, k + reach + 1, QUAD);
    }
  }
}

#endif
