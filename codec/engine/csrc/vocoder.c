// The learned-phase vocoder: from a spectral model's log magnitudes to samples.
// codec/dsp/vocoder_graph.py is the reference for the arithmetic.

#include <math.h>

#include "vocoder_math.h"
#include "vocoder_network.h"

enum { FORMANT_BINS = 9, REGION_BINS = 31, LEVELLED_BINS = 140, LEVELLING_BINS = 9 };
enum { NOISE_HOPS = 499, FIRST_NOISE_BIN = 64, NOISE_BINS = BINS - FIRST_NOISE_BIN };

#define MIN_LOG (-16.0f)
#define MAX_LOG 5.6f
#define MAX_BOOST 2.0f
#define MIN_CONFIDENCE 0.02f
#define MAX_CONFIDENCE 0.97f
#define MIN_ANCHOR 1e-9f
#define TINY 1e-12f

// GCC makes a vector of a loop this short only if it has not unrolled it first.
#define EACH_HOP(h) _Pragma("GCC unroll 1") for (size_t h = 0; h < HOPS; h++)
#define EACH_BIN_AND_HOP(k, h) for (size_t k = 0; k < BINS; k++) EACH_HOP(h)

// The tables are those of codec/dsp/vocoder_tables.py and postfilter.py.
typedef struct {
  PhaseNetwork network;
  Stft stft;
  const float *formant_gain, *harmonic_gain, *synthesis_window, *coupling, *tonal, *completion;
  const Complex *advance, *noise;
  size_t state_offset;
} Vocoder;

typedef struct {
  float past[SEEN_BINS][PAST_HOPS];
  float magnitude[PHASE_BINS];
  Complex phasor[PHASE_BINS];
  float overlap[OVERLAP_SAMPLES];
} VocoderState;

// The systems of a frame's hops, eliminated upwards as far as that needs no phase.
typedef struct {
  float pull_real[PHASE_BINS][HOPS], pull_imag[PHASE_BINS][HOPS];  // times the last hop's phasor
  float upward_real[PHASE_BINS][HOPS], upward_imag[PHASE_BINS][HOPS];
  float inverse_pivot[PHASE_BINS][HOPS];
} PhaseSystem;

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
      PhaseSystem system;
      Spectrogram carrier_power, carrier_level;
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
  vocoder->synthesis_window = tw_read_array(loader, FFT_SAMPLES);
  vocoder->formant_gain = tw_read_array(loader, BINS);
  vocoder->harmonic_gain = tw_read_array(loader, BINS);
  vocoder->coupling = tw_read_array(loader, PHASE_BINS);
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

static void to_power(const Kernels *kernels, const Spectrogram log_magnitude, Spectrogram power) {
  EACH_BIN_AND_HOP(k, h) power[k][h] = 2 * log_magnitude[k][h];
  kernels->exp((float *)power, BINS * HOPS, (float *)power);
}

// Takes log magnitudes in `space->magnitude`, and leaves magnitudes there.
static void postfilter(const Kernels *kernels, const Vocoder *vocoder, Space *space) {
  to_power(kernels, space->magnitude, space->power);
  local_mean(space->power, REGION_BINS, BINS, space->region_power);
  local_mean(space->power, FORMANT_BINS, BINS, space->envelope);
  kernels->log((float *)space->envelope, BINS * HOPS, (float *)space->envelope);
  local_mean(space->envelope, REGION_BINS, BINS, space->trend);
  local_mean(space->magnitude, FORMANT_BINS, BINS, space->smooth);
  EACH_BIN_AND_HOP(k, h) {
    const float formants = 0.5f * (space->envelope[k][h] - space->trend[k][h]);
    const float harmonics = space->magnitude[k][h] - space->smooth[k][h];
    const float boost = vocoder->formant_gain[k] * formants + vocoder->harmonic_gain[k] * harmonics;
    space->magnitude[k][h] += clamp(boost, -MAX_BOOST, MAX_BOOST);
  }
  to_power(kernels, space->magnitude, space->power);
  local_mean(space->power, REGION_BINS, BINS, space->smooth);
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

// `weight` is all that ties a bin to the last hop, itself or through the bins below. Pivots are that
// plus the coupling to the next bin, so nothing is subtracted and none can vanish.
static void eliminate(const Vocoder *vocoder, VocoderState *state, Space *space) {
  float scale[HOPS] = {0};
  for (size_t k = 0; k < PHASE_BINS; k++) EACH_HOP(h) scale[h] = MAX(scale[h], space->magnitude[k][h]);
  EACH_HOP(h) scale[h] = 1 / scale[h];

  PhaseSystem *system = &space->system;
  float weight[HOPS] = {0};
  for (size_t k = 0; k < PHASE_BINS; k++) {
    float before[HOPS] = {state->magnitude[k]};
    memcpy(before + 1, space->magnitude[k], sizeof(float) * (HOPS - 1));
    state->magnitude[k] = space->magnitude[k][HOPS - 1];
    PhaseSteps steps[HOPS];
    for (size_t h = 0; h < HOPS; h++) steps[h] = space->steps[h][k];
    const Complex advance = vocoder->advance[k];
    const float bin_coupling = k + 1 < PHASE_BINS ? vocoder->coupling[k] : 0;
    EACH_HOP(h) {
      const float now = space->magnitude[k][h] * scale[h];
      const float above = space->magnitude[k + 1][h] * scale[h];
      const float last = before[h] * scale[h];
      const float anchor = odds(steps[h].in_time) * now * MIN(now, last) + MIN_ANCHOR;
      const float coupling = bin_coupling * odds(steps[h].to_next_bin) * now * above;
      const float inverse_pivot = 1 / (weight[h] + anchor + coupling);
      const Complex pull = scaled(times(advance, unit(steps[h].in_time)), anchor);
      const Complex upward = scaled(unit(steps[h].to_next_bin), coupling * inverse_pivot);
      weight[h] = (weight[h] + anchor) * (coupling * inverse_pivot);
      system->pull_real[k][h] = pull.real;
      system->pull_imag[k][h] = pull.imag;
      system->upward_real[k][h] = upward.real;
      system->upward_imag[k][h] = upward.imag;
      system->inverse_pivot[k][h] = inverse_pivot;
    }
  }
}

static Complex upward_of(const PhaseSystem *system, size_t k, size_t hop) {
  return (Complex){system->upward_real[k][hop], system->upward_imag[k][hop]};
}

// Moves `phasor` on by one hop, by substituting upwards and then back.
static void solve_hop(const PhaseSystem *system, size_t hop, Complex phasor[PHASE_BINS]) {
  Complex z[PHASE_BINS];
  Complex carried = {0, 0};
  for (size_t k = 0; k < PHASE_BINS; k++) {
    const Complex pull = {system->pull_real[k][hop], system->pull_imag[k][hop]};
    carried = plus(carried, times(pull, phasor[k]));
    z[k] = scaled(carried, system->inverse_pivot[k][hop]);
    carried = times(carried, upward_of(system, k, hop));
  }
  for (size_t k = PHASE_BINS - 1; k-- > 0;)
    z[k] = plus(z[k], times(conjugate(upward_of(system, k, hop)), z[k + 1]));
  for (size_t k = 0; k < PHASE_BINS; k++) phasor[k] = unit(z[k]);
}

// ---- A frame

// The magnitudes times a carrier of predicted phase and noise, whose lower bins are levelled.
static void make_spectra(const Vocoder *vocoder, uint64_t frame, VocoderState *state, Space *space) {
  Spectra *spectra = &space->spectra;
  eliminate(vocoder, state, space);
  for (size_t k = 0; k < PHASE_BINS; k++) state->phasor[k] = unit(state->phasor[k]);  // a new stream's are 0
  for (size_t h = 0; h < HOPS; h++) {
    solve_hop(&space->system, h, state->phasor);
    const Complex *noise = vocoder->noise + (frame * HOPS + h) % NOISE_HOPS * NOISE_BINS;
    for (size_t k = 0; k < BINS; k++) {
      Complex z = k < PHASE_BINS ? scaled(state->phasor[k], vocoder->tonal[k]) : (Complex){0, 0};
      if (k >= FIRST_NOISE_BIN) z = plus(z, noise[k - FIRST_NOISE_BIN]);
      spectra->real[k][h] = z.real;
      spectra->imag[k][h] = z.imag;
    }
  }
  EACH_BIN_AND_HOP(k, h) space->carrier_power[k][h] = power_of((Complex){spectra->real[k][h], spectra->imag[k][h]});
  local_mean(space->carrier_power, LEVELLING_BINS, LEVELLED_BINS, space->carrier_level);
  for (size_t k = 0; k < LEVELLED_BINS; k++) EACH_HOP(h) space->magnitude[k][h] /= sqrtf(space->carrier_level[k][h]);
  EACH_BIN_AND_HOP(k, h) {
    spectra->real[k][h] *= space->magnitude[k][h];
    spectra->imag[k][h] *= space->magnitude[k][h];
  }
}

static void synthesise(const Vocoder *vocoder, const VocoderState *state, Space *space) {
  tw_synthesise(&vocoder->stft, vocoder->synthesis_window, &space->spectra, state->overlap, space->signal);
}

// Keeps the magnitudes, and takes the phases that the overlapping windows really add up to.
static void griffin_lim_pass(const Vocoder *vocoder, const VocoderState *state, Space *space) {
  Spectra *spectra = &space->spectra;
  synthesise(vocoder, state, space);
  for (size_t n = FRAME_SAMPLES; n < SIGNAL_SAMPLES; n++) space->signal[n] *= vocoder->completion[n];
  tw_analyse(&vocoder->stft, space->signal, &space->consistent);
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
  Step step = *call->step;
  step.team = NULL;  // the threads share out streams, and not each stream's products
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
    synthesise(vocoder, state, space);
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
