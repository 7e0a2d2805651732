// The learned-phase vocoder: from a spectral model's log magnitudes to samples.

#include "vocoder.h"

#include <math.h>

enum { FORMANT_BINS = 9, REGION_BINS = 31 };
enum { NOISE_HOPS = 499, FIRST_NOISE_BIN = 64, NOISE_BINS = BINS - FIRST_NOISE_BIN };

#define MIN_LOG (-16.0f)
#define MAX_LOG 5.6f
#define MAX_BOOST 2.0f
#define MIN_CONFIDENCE 0.02f
#define MAX_CONFIDENCE 0.97f
#define MIN_ANCHOR 1e-9f
#define TINY 1e-12f

// The tables are those of codec/dsp/vocoder_tables.py and postfilter.py.
typedef struct {
  PhaseNetwork network;
  Stft stft;
  const float *formant_gain, *harmonic_gain, *tonal, *completion;
  const Complex *advance, *noise;
  size_t state_offset;
} Vocoder;

typedef struct {
  float past[SEEN_BINS][PAST_HOPS];
  float magnitude[PHASE_BINS];
  Complex phasor[PHASE_BINS];
  float overlap[OVERLAP_SAMPLES];
} VocoderState;

// One thread's working memory. The stages of a frame take turns in the union.
typedef struct {
  Spectrogram magnitude;
  PhaseSteps steps[HOPS][PHASE_BINS];
  union {
    NetworkSpace network;
    struct {
      Spectrogram power, envelope, smooth, trend, region_power;
    };
    struct {
      Spectra spectra, consistent;
      FftSpace fft;
      float signal[SIGNAL_SAMPLES];
    };
  };
} Space;

static void *load_vocoder(Loader *loader, Sizes *sizes, const tw_info *info) {
  Vocoder *vocoder = tw_allocate(loader, sizeof(Vocoder));
  if (!vocoder) return NULL;
  tw_require(loader, sizes->values == HOPS * BINS && info->delay_samples == OVERLAP_SAMPLES);
  tw_require(loader, info->channels == 1);
  tw_load_phase_network(loader, sizes, &vocoder->network);
  tw_load_stft(loader, &vocoder->stft);
  vocoder->formant_gain = tw_read_array(loader, BINS);
  vocoder->harmonic_gain = tw_read_array(loader, BINS);
  vocoder->tonal = tw_read_array(loader, PHASE_BINS);
  vocoder->completion = tw_read_array(loader, SIGNAL_SAMPLES);
  vocoder->advance = tw_read_array(loader, 2 * PHASE_BINS);
  vocoder->noise = tw_read_array(loader, 2 * NOISE_HOPS * NOISE_BINS);
  vocoder->state_offset = tw_reserve_state(sizes, sizeof(VocoderState));
  sizes->thread_floats = MAX(sizes->thread_floats, sizeof(Space) / sizeof(float));
  sizes->values = FRAME_SAMPLES;
  return vocoder;
}

// ---- The postfilter

// Each mean is summed afresh: a running sum of powers would lose the quiet bins beside loud ones.
void tw_local_mean(const Spectrogram x, size_t span, size_t bins, Spectrogram out) {
  for (size_t k = 0; k < bins; k++) {
    const size_t first = k - MIN(k, span / 2);
    const size_t end = MIN(k + span / 2 + 1, BINS);
    Quad early = {0};
    Quad late = {0};
    for (size_t i = first; i < end; i++) {
      early += load_quad(x[i]);
      late += load_quad(x[i] + HOPS / 2);
    }
    const float share = 1.0f / (end - first);
    store_quad(out[k], early * share);
    store_quad(out[k] + HOPS / 2, late * share);
  }
}

#define EACH_BIN_AND_HOP(k, h) \
  for (size_t k = 0; k < BINS; k++) for (size_t h = 0; h < HOPS; h++)

static void to_power(const Kernels *kernels, const Spectrogram log_magnitude, Spectrogram power) {
  EACH_BIN_AND_HOP(k, h) power[k][h] = 2 * log_magnitude[k][h];
  kernels->exp((float *)power, BINS * HOPS, (float *)power);
}

// Takes log magnitudes in `space->magnitude`, and leaves magnitudes there.
static void postfilter(const Kernels *kernels, const Vocoder *vocoder, Space *space) {
  to_power(kernels, space->magnitude, space->power);
  tw_local_mean(space->power, REGION_BINS, BINS, space->region_power);
  tw_local_mean(space->power, FORMANT_BINS, BINS, space->envelope);
  kernels->log((float *)space->envelope, BINS * HOPS, (float *)space->envelope);
  tw_local_mean(space->envelope, REGION_BINS, BINS, space->trend);
  tw_local_mean(space->magnitude, FORMANT_BINS, BINS, space->smooth);
  EACH_BIN_AND_HOP(k, h) {
    const float formants = 0.5f * (space->envelope[k][h] - space->trend[k][h]);
    const float harmonics = space->magnitude[k][h] - space->smooth[k][h];
    const float boost = vocoder->formant_gain[k] * formants + vocoder->harmonic_gain[k] * harmonics;
    space->magnitude[k][h] += clamp(boost, -MAX_BOOST, MAX_BOOST);
  }
  to_power(kernels, space->magnitude, space->power);
  tw_local_mean(space->power, REGION_BINS, BINS, space->smooth);
  EACH_BIN_AND_HOP(k, h)
    space->magnitude[k][h] = sqrtf(space->region_power[k][h] / space->smooth[k][h] * space->power[k][h]);
}

// ---- The phase solve

static Complex times(Complex a, Complex b) {
  return (Complex){a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

static Complex plus(Complex a, Complex b) { return (Complex){a.real + b.real, a.imag + b.imag}; }
static Complex scaled(Complex z, float factor) { return (Complex){z.real * factor, z.imag * factor}; }
static Complex conjugate(Complex z) { return (Complex){z.real, -z.imag}; }
static float power_of(Complex z) { return z.real * z.real + z.imag * z.imag; }

static Complex unit(Complex z) {
  z.real += TINY;
  return scaled(z, 1 / sqrtf(power_of(z) + 1e-30f));
}

static float odds(Complex step) {
  const float square = clamp(power_of(step), MIN_CONFIDENCE * MIN_CONFIDENCE, MAX_CONFIDENCE * MAX_CONFIDENCE);
  return square / (1 - square);
}

// Moves `state->phasor` on by one hop, by eliminating upwards and substituting back. `weight` is
// all that ties a bin to the last hop, itself or through the bins below. Pivots are that plus the
// coupling to the next bin, so nothing is subtracted and none can vanish.
static void solve_hop(const Vocoder *vocoder, const Space *space, size_t hop, VocoderState *state) {
  const PhaseSteps *steps = space->steps[hop];
  float loudest = 0;
  for (size_t k = 0; k < PHASE_BINS; k++) loudest = MAX(loudest, space->magnitude[k][hop]);
  const float scale = 1 / loudest;

  Complex z[PHASE_BINS];
  Complex upward[PHASE_BINS];
  Complex pull = {0, 0};
  float weight = 0;
  for (size_t k = 0; k < PHASE_BINS; k++) {
    const float now = space->magnitude[k][hop] * scale;
    const float above = k + 1 < PHASE_BINS ? space->magnitude[k + 1][hop] * scale : 0;
    const float anchor = odds(steps[k].in_time) * now * MIN(now, state->magnitude[k] * scale) + MIN_ANCHOR;
    const float coupling = odds(steps[k].to_next_bin) * now * above;
    const Complex turn = times(vocoder->advance[k], unit(steps[k].in_time));
    pull = plus(pull, scaled(times(turn, unit(state->phasor[k])), anchor));
    weight += anchor;
    const float inverse_pivot = 1 / (weight + coupling);
    z[k] = scaled(pull, inverse_pivot);
    upward[k] = scaled(unit(steps[k].to_next_bin), coupling * inverse_pivot);
    pull = times(pull, upward[k]);
    weight *= coupling * inverse_pivot;
    state->magnitude[k] = space->magnitude[k][hop];
  }
  for (size_t k = PHASE_BINS - 1; k-- > 0;) z[k] = plus(z[k], times(conjugate(upward[k]), z[k + 1]));
  for (size_t k = 0; k < PHASE_BINS; k++) state->phasor[k] = unit(z[k]);
}

// ---- A frame

static void make_spectra(const Vocoder *vocoder, uint64_t frame, VocoderState *state, Space *space) {
  for (size_t h = 0; h < HOPS; h++) {
    solve_hop(vocoder, space, h, state);
    const Complex *noise = vocoder->noise + (frame * HOPS + h) % NOISE_HOPS * NOISE_BINS;
    for (size_t k = 0; k < BINS; k++) {
      Complex z = k < PHASE_BINS ? scaled(state->phasor[k], vocoder->tonal[k]) : (Complex){0, 0};
      if (k >= FIRST_NOISE_BIN) z = plus(z, noise[k - FIRST_NOISE_BIN]);
      space->spectra.real[k][h] = z.real * space->magnitude[k][h];
      space->spectra.imag[k][h] = z.imag * space->magnitude[k][h];
    }
  }
}

// Keeps the magnitudes, and takes the phases that the overlapping windows really add up to.
static void griffin_lim_pass(const Vocoder *vocoder, const VocoderState *state, Space *space) {
  Spectra *spectra = &space->spectra;
  tw_synthesise(&vocoder->stft, spectra, state->overlap, &space->fft, space->signal);
  for (size_t n = FRAME_SAMPLES; n < SIGNAL_SAMPLES; n++) space->signal[n] *= vocoder->completion[n];
  tw_analyse(&vocoder->stft, space->signal, &space->fft, &space->consistent);
  EACH_BIN_AND_HOP(k, h) {
    const Complex wanted = {spectra->real[k][h], spectra->imag[k][h]};
    const Complex found = {space->consistent.real[k][h] + TINY, space->consistent.imag[k][h]};
    const float gain = sqrtf(power_of(wanted) / (power_of(found) + 1e-30f));
    spectra->real[k][h] = found.real * gain;
    spectra->imag[k][h] = found.imag * gain;
  }
}

typedef struct {
  const Vocoder *vocoder;
  const Step *step;
} Call;

static void run_stream(const void *context, size_t stream, size_t thread) {
  const Call *call = context;
  const Vocoder *vocoder = call->vocoder;
  Team nobody = {0};  // the threads share out streams, and not each stream's products
  Step step = *call->step;
  step.team = &nobody;
  Space *space = (Space *)(step.thread_space + thread * step.thread_floats);
  VocoderState *state = (VocoderState *)(step.streams[stream]->state + vocoder->state_offset);

  for (size_t f = 0; f < step.frames; f++) {
    const float *log_magnitude = step.x + (stream * step.frames + f) * HOPS * BINS;
    float *audio = step.spare + (stream * step.frames + f) * FRAME_SAMPLES;
    EACH_BIN_AND_HOP(k, h) space->magnitude[k][h] = clamp(log_magnitude[h * BINS + k], MIN_LOG, MAX_LOG);
    tw_predict_steps(&step, &vocoder->network, space->magnitude, state->past, &space->network, space->steps);
    postfilter(step.kernels, vocoder, space);
    make_spectra(vocoder, step.streams[stream]->frame + step.frames_done + f, state, space);
    griffin_lim_pass(vocoder, state, space);
    tw_synthesise(&vocoder->stft, &space->spectra, state->overlap, &space->fft, space->signal);
    for (size_t n = 0; n < FRAME_SAMPLES; n++) audio[n] = clamp(space->signal[n], -1, 1);
    memcpy(state->overlap, space->signal + FRAME_SAMPLES, sizeof state->overlap);
  }
}

static void run_vocoder(const void *block, Step *step) {
  tw_share(step->team, run_stream, &(Call){block, step}, step->count);
  tw_swap(step);
}

void tw_vocoder_tail(const void *block, const tw_stream *stream, float *audio) {
  const Vocoder *vocoder = block;
  const VocoderState *state = (const VocoderState *)(stream->state + vocoder->state_offset);
  for (size_t n = 0; n < OVERLAP_SAMPLES; n++)
    audio[n] = clamp(state->overlap[n] * vocoder->completion[FRAME_SAMPLES + n], -1, 1);
}

const BlockKind tw_vocoder = {load_vocoder, run_vocoder};
