// The two ends of a spectral model: the features of codec/dsp/features.py, and the harmonic head of
// codec/nn/network.py. The STFT before the features is in stft.c, or else is a convolution.

#include "engine.h"

#define POWER_FLOOR 1e-8f

// Each row's softmax, times `scale`, in place. Rows are a whole number of vectors apart.
static void softmax_rows(const Kernels *kernels, float *x, size_t rows, size_t width, float scale) {
  const size_t stride = ROUND_UP(width, MAX_LANES);
  for (float *row = x; row < x + rows * stride; row += stride) {
    const float share = scale / kernels->softmax(row, 0, width, width);
    for (size_t i = 0; i < width; i++) row[i] *= share;
  }
}

typedef struct {
  size_t bins, hops;  // `hops` in a frame
  Matrix mel, local, even, combs, basis, contrast;
} Features;

static size_t feature_width(const Features *f) {
  return 2 * f->mel.outputs + f->local.outputs + f->basis.outputs + f->contrast.outputs;
}

static void *load_features(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  Features *f = tw_allocate(loader, sizeof(Features));
  if (!f) return NULL;
  f->bins = tw_read_word(loader, 1, MAX_WIDTH);
  f->hops = tw_tokens(loader, sizes, 2 * f->bins);
  f->mel = tw_load_matrix(loader, sizes, f->bins, f->hops);
  f->local = tw_load_matrix(loader, sizes, f->bins, f->hops);
  f->combs = tw_load_matrix(loader, sizes, f->local.outputs, f->hops);
  f->basis = tw_load_matrix(loader, sizes, f->combs.outputs, f->hops);
  f->even = tw_load_matrix(loader, sizes, f->bins, f->hops);
  f->contrast = tw_load_matrix(loader, sizes, f->even.outputs, f->hops);
  tw_require(loader, f->local.outputs <= f->bins);
  const uint64_t bands = MAX(MAX(f->mel.outputs, f->even.outputs), MAX(f->bins, f->combs.outputs));
  tw_reserve_temporary(sizes, f->hops * (f->bins + bands + MAX_LANES));
  sizes->values = (uint64_t)f->hops * feature_width(f);
  return f;
}

// x = x ^ exponent, given the logarithm of x.
static void raise_logs(const Kernels *kernels, float *x, size_t count, float exponent) {
  for (size_t i = 0; i < count; i++) x[i] *= exponent;
  kernels->exp(x, count, x);
}

// It takes each hop's real parts and then its imaginary ones.
static void run_features(const void *block, Step *step) {
  const Features *f = block;
  const Kernels *kernels = step->kernels;
  const size_t hops = step->count * step->frames * f->hops;
  const size_t bins = f->bins;
  const size_t width = feature_width(f);
  const size_t mels = f->mel.outputs;
  const size_t fines = f->local.outputs;
  float *bands = step->temporary;
  float *power = tw_take(&bands, hops * bins);
  for (size_t h = 0; h < hops; h++) {
    const float *real = step->x + 2 * h * bins;
    const float *imaginary = real + bins;
    for (size_t k = 0; k < bins; k++)
      power[h * bins + k] = real[k] * real[k] + imaginary[k] * imaginary[k] + POWER_FLOOR;
  }
  const Rows powers = tw_rows(power, hops, bins);

  float *out = step->spare;
  tw_multiply(step, &f->mel, powers, bands, (Output){0});
  kernels->log(bands, hops * mels, bands);
  for (size_t h = 0; h < hops; h++)
    for (size_t i = 0; i < mels; i++) out[h * width + i] = (bands[h * mels + i] + 6) / 4;
  raise_logs(kernels, bands, hops * mels, 0.15f);
  for (size_t h = 0; h < hops; h++)
    for (size_t i = 0; i < mels; i++) out[h * width + mels + i] = 2 * bands[h * mels + i] - 1;

  float *fine = out + 2 * mels;
  tw_multiply(step, &f->local, powers, bands, (Output){0});
  for (size_t h = 0; h < hops; h++)
    for (size_t i = 0; i < fines; i++) bands[h * fines + i] = power[h * bins + i] / bands[h * fines + i];
  kernels->log(bands, hops * fines, bands);
  raise_logs(kernels, bands, hops * fines, 0.3f);
  for (size_t h = 0; h < hops; h++)
    for (size_t i = 0; i < fines; i++) fine[h * width + i] = 3 * (bands[h * fines + i] - 0.85f);

  float *pitch = fine + fines;
  const size_t pitch_stride = ROUND_UP(f->combs.outputs, MAX_LANES);
  tw_multiply(step, &f->combs, tw_rows(fine, hops, width), bands, (Output){.stride = pitch_stride});
  softmax_rows(kernels, bands, hops, f->combs.outputs, 2);
  tw_multiply(step, &f->basis, tw_rows(bands, hops, pitch_stride), pitch, (Output){.stride = width});

  float *formants = pitch + f->basis.outputs;
  tw_multiply(step, &f->even, powers, bands, (Output){0});
  kernels->log(bands, hops * f->even.outputs, bands);
  tw_multiply(step, &f->contrast, tw_rows(bands, hops, f->even.outputs), formants, (Output){.stride = width});
  tw_swap(step);
}

typedef struct {
  size_t hops;
  Matrix pitch, combs, voicing;
  const float *bias;
} HarmonicHead;

static void *load_head(Loader *loader, Sizes *sizes, const tw_info *info) {
  (void)info;
  HarmonicHead *head = tw_allocate(loader, sizeof(HarmonicHead));
  if (!head) return NULL;
  const size_t bins = tw_read_word(loader, 1, MAX_WIDTH);
  const size_t pitch_width = tw_read_word(loader, 1, MAX_WIDTH);
  const size_t bands = tw_read_word(loader, 1, MAX_WIDTH);
  head->hops = tw_tokens(loader, sizes, bins + pitch_width + bands);
  head->pitch = tw_load_matrix(loader, sizes, pitch_width, head->hops);
  head->combs = tw_load_matrix(loader, sizes, head->pitch.outputs, head->hops);
  head->voicing = tw_load_matrix(loader, sizes, bands, head->hops);
  head->bias = tw_read_array(loader, bins);
  tw_require(loader, head->combs.outputs == bins && head->voicing.outputs == bins);
  tw_reserve_temporary(sizes, (uint64_t)head->hops * (head->pitch.outputs + MAX_LANES + bands + bins));
  sizes->values = head->hops * bins;
  return head;
}

// It takes each hop's envelope, pitch and voicing, and gives log magnitudes.
static void run_head(const void *block, Step *step) {
  const HarmonicHead *head = block;
  const size_t hops = step->count * step->frames * head->hops;
  const size_t bins = head->combs.outputs;
  const size_t bands = head->voicing.inputs;
  const size_t width = bins + head->pitch.inputs + bands;
  const size_t pitch_stride = ROUND_UP(head->pitch.outputs, MAX_LANES);
  float *depth = step->temporary;
  float *belief = tw_take(&depth, hops * pitch_stride);
  float *voicing = tw_take(&depth, hops * bands);

  float *out = step->spare;
  tw_multiply(step, &head->pitch, tw_rows(step->x + bins, hops, width), belief, (Output){.stride = pitch_stride});
  softmax_rows(step->kernels, belief, hops, head->pitch.outputs, 1);
  tw_multiply(step, &head->combs, tw_rows(belief, hops, pitch_stride), out, (Output){0});

  for (size_t h = 0; h < hops; h++)
    for (size_t i = 0; i < bands; i++) voicing[h * bands + i] = -step->x[(h + 1) * width - bands + i];
  step->kernels->exp(voicing, hops * bands, voicing);
  for (size_t i = 0; i < hops * bands; i++) voicing[i] = 1 / (1 + voicing[i]);
  tw_multiply(step, &head->voicing, tw_rows(voicing, hops, bands), depth, (Output){0});

  for (size_t h = 0; h < hops; h++)
    for (size_t k = 0; k < bins; k++)
      out[h * bins + k] = head->bias[k] + step->x[h * width + k] + out[h * bins + k] * depth[h * bins + k];
  tw_swap(step);
}

const BlockKind tw_features = {load_features, run_features};
const BlockKind tw_harmonic_head = {load_head, run_head};
