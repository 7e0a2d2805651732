// Models, streams and scratch memory, and the calls that run a list of blocks.

#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { MAX_CODEBOOKS = 64, MAX_CALL_FRAMES = 1 << 16, MAX_THREADS = 1024, MAX_TAKES = 16 };
enum { LATENT_BLOCKS = 2 };  // a decoder starts with a lookup, and its projection to the latent

// By their numbers in a program.
static const BlockKind *const KINDS[] = {
    &tw_convolution, &tw_residual, &tw_transformer,   &tw_search,
    &tw_lookup,      &tw_features, &tw_harmonic_head, &tw_vocoder,
    &tw_analysis,    &tw_unit,     &tw_limiter,       &tw_shaped_transformer,
};

typedef struct {
  const BlockKind *kind;
  const void *block;
  size_t in_values, out_values;  // of a frame
  bool batched;                  // if not, it runs a frame at a time, which stays in the CPU's cache
} Block;

typedef struct {
  size_t count;
  Block *blocks;
} Tower;

struct tw_model {
  tw_info info;
  const Kernels *kernels;
  Tower encoder, decoder;
  Tower vocoder;  // follows the decoder, and shares its streams' state
  uint64_t state_bytes[2];  // by direction
  Sizes batched, single;    // the most that a frame needs in those two kinds of block
  Memory memory;
  const uint8_t *words;     // the program's, for tw_model_pack
  size_t word_count;
};

struct tw_scratch {
  const tw_model *model;
  size_t max_frames, threads;
  Team team;
  atomic_bool is_helping[MAX_THREADS];
  Step empty_step;
  float *single_x, *single_spare;  // for one frame
  void *allocation;
};

size_t tw_tokens(Loader *loader, const Sizes *sizes, size_t width) {
  const bool fits = sizes->values && sizes->values <= MAX_FRAME_VALUES && sizes->values % width == 0;
  return tw_require(loader, fits) ? sizes->values / width : 1;
}

size_t tw_reserve_state(Sizes *sizes, uint64_t bytes) {
  const uint64_t offset = sizes->state_bytes;
  sizes->state_bytes += ROUND_UP(bytes, 64);
  return offset;
}

void tw_reserve_temporary(Sizes *sizes, uint64_t floats) {
  sizes->temporary = MAX(sizes->temporary, floats);
}

static void raise_to(Sizes *most, const Sizes *sizes) {
  most->most_values = MAX(most->most_values, MAX(sizes->values, sizes->most_values));
  most->temporary = MAX(most->temporary, sizes->temporary);
  most->rounded = MAX(most->rounded, sizes->rounded);
  most->thread_floats = MAX(most->thread_floats, sizes->thread_floats);
}

static bool can_run_by_frame(const BlockKind *kind) {
  return kind == &tw_convolution || kind == &tw_residual || kind == &tw_unit || kind == &tw_limiter;
}

// `flow` carries a frame's values and the state's size from block to block. Only an encoder's last
// block may be a search, and only a decoder's first a lookup.
static Tower load_tower(Loader *loader, tw_model *model, Sizes *flow, const BlockKind *quantizer) {
  Tower tower = {.count = tw_read_word(loader, 0, MAX_COUNT)};
  tower.blocks = tw_allocate(loader, (tower.count + 1) * sizeof(Block));
  for (size_t i = 0; i < tower.count && loader->status == TW_OK; i++) {
    const BlockKind *kind = KINDS[tw_read_word(loader, 0, sizeof KINDS / sizeof *KINDS - 1)];
    const bool is_quantizer = kind == &tw_search || kind == &tw_lookup;
    const size_t its_place = quantizer == &tw_search ? tower.count - 1 : 0;
    tw_require(loader, quantizer && i == its_place ? kind == quantizer : !is_quantizer);

    const uint64_t in_values = flow->values;
    *flow = (Sizes){.values = in_values, .most_values = in_values, .state_bytes = flow->state_bytes};
    const void *block = kind->load(loader, flow, &model->info);
    tw_require(loader, flow->values <= MAX_FRAME_VALUES);
    const bool batched = flow->gains_from_batches || !can_run_by_frame(kind);
    tower.blocks[i] = (Block){kind, block, in_values, flow->values, batched};
    raise_to(batched ? &model->batched : &model->single, flow);
    if (quantizer == &tw_lookup && i < LATENT_BLOCKS) raise_to(&model->batched, flow);
  }
  raise_to(&model->batched, &(Sizes){.values = flow->values});
  return tower;
}

static void load_model(Loader *loader, tw_model *model) {
  tw_info *info = &model->info;
  info->sample_rate = tw_read_word(loader, 1, INT32_MAX);
  info->channels = tw_read_word(loader, 1, 8);
  info->frame_samples = tw_read_word(loader, 1, MAX_WIDTH);
  info->delay_samples = tw_read_word(loader, 0, MAX_WIDTH);
  info->codebooks = tw_read_word(loader, 1, MAX_CODEBOOKS);
  info->codebook_size = tw_read_word(loader, 1, MAX_WIDTH);
  info->latent_width = tw_read_word(loader, 1, MAX_WIDTH);
  const size_t frame_values = info->frame_samples * info->channels;

  model->batched.most_values = frame_values;
  Sizes encoding = {.values = frame_values};
  model->encoder = load_tower(loader, model, &encoding, &tw_search);
  Sizes decoding = {0};
  model->decoder = load_tower(loader, model, &decoding, &tw_lookup);
  info->step_values = decoding.values;
  if (model->decoder.count && tw_require(loader, model->decoder.count >= LATENT_BLOCKS))
    info->decoder_width = model->decoder.blocks[LATENT_BLOCKS - 1].out_values;
  model->vocoder = load_tower(loader, model, &decoding, NULL);
  info->synthesizes = tw_read_word(loader, 0, decoding.values == frame_values);
  if (loader->words_left) info->lookahead_samples = tw_read_word(loader, 1, MAX_FRAME_VALUES);
  model->state_bytes[TW_ENCODE] = encoding.state_bytes;
  model->state_bytes[TW_DECODE] = decoding.state_bytes;
}

static tw_model *read_model(Loader loader, tw_status *status) {
  tw_model *model = tw_allocate(&loader, sizeof(tw_model));
  uint8_t *words = tw_allocate(&loader, 4 * loader.words_left);
  if (words) {
    model->word_count = loader.words_left;
    model->words = memcpy(words, loader.words, 4 * loader.words_left);
    load_model(&loader, model);
  }
  if (!tw_close_program(&loader, status)) return NULL;
  model->kernels = loader.kernels;
  model->memory = loader.memory;
  return model;
}

tw_model *tw_model_new(const void *program, size_t bytes, const char *isa, tw_status *status) {
  return read_model(tw_open_program(program, bytes, "TWEM", isa), status);
}

tw_model *tw_packed_model_new(const void *packed, size_t bytes, const char *isa, tw_status *status) {
  return read_model(tw_open_packed(packed, bytes, isa), status);
}

size_t tw_model_pack(const tw_model *model, void *packed) {
  if (!model->memory.constants) return 0;
  return tw_write_packed(model->kernels, model->words, model->word_count, &model->memory, packed);
}

void tw_model_free(tw_model *model) {
  if (model) tw_free_memory(model->memory);
}

const tw_info *tw_model_info(const tw_model *model) { return &model->info; }

tw_stream *tw_stream_new(const tw_model *model, tw_direction direction) {
  if (direction != TW_ENCODE && direction != TW_DECODE) return NULL;
  if ((direction == TW_ENCODE ? model->encoder : model->decoder).count == 0) return NULL;
  const size_t header = ROUND_UP(sizeof(tw_stream), 64);
  void *allocation;
  char *start = tw_allocate_alone(header + model->state_bytes[direction], &allocation);
  if (start) *(tw_stream *)start = (tw_stream){model, direction, 0, UINT64_MAX, start + header, allocation};
  return (tw_stream *)start;
}

void tw_stream_free(tw_stream *stream) {
  if (stream) free(stream->allocation);
}

tw_stream *tw_stream_copy(const tw_stream *stream) {
  tw_stream *copy = tw_stream_new(stream->model, stream->direction);
  if (!copy) return NULL;
  copy->frame = stream->frame;
  copy->end = stream->end;
  memcpy(copy->state, stream->state, stream->model->state_bytes[stream->direction]);
  return copy;
}

void tw_stream_reset(tw_stream *stream) {
  stream->frame = 0;
  stream->end = UINT64_MAX;
  memset(stream->state, 0, stream->model->state_bytes[stream->direction]);
}

void tw_stream_seek(tw_stream *stream, uint64_t frame) { stream->frame = frame; }

void tw_stream_end(tw_stream *stream, uint64_t frames) { stream->end = frames; }

tw_scratch *tw_scratch_new(const tw_model *model, int max_frames, int threads) {
  if (max_frames < 1 || max_frames > MAX_CALL_FRAMES || threads < 1 || threads > MAX_THREADS) return NULL;
  const Sizes *batched = &model->batched;
  const Sizes *single = &model->single;
  const uint64_t spare_vectors = 2 * MAX_LANES * MAX_TAKES;
  const uint64_t values = max_frames * batched->most_values;
  const uint64_t temporary = MAX(max_frames * batched->temporary, single->temporary) + spare_vectors;
  const uint64_t rounded = MAX(max_frames * batched->rounded, single->rounded);
  const uint64_t thread_floats = ROUND_UP(MAX(batched->thread_floats, single->thread_floats), MAX_LANES);
  const uint64_t floats = 2 * (values + single->most_values) + temporary + rounded +
                          threads * thread_floats + spare_vectors;

  const size_t header = ROUND_UP(sizeof(tw_scratch), 64);
  void *allocation;
  tw_scratch *scratch = tw_allocate_alone(header + sizeof(float) * floats, &allocation);
  if (!scratch) return NULL;
  scratch->model = model;
  scratch->max_frames = max_frames;
  scratch->threads = threads;
  scratch->team.run_count = MIN(threads, MAX_TEAM_RUNS);
  scratch->allocation = allocation;
  float *space = (float *)((char *)scratch + header);
  Step *step = &scratch->empty_step;
  *step = (Step){.kernels = model->kernels, .team = &scratch->team, .thread_floats = thread_floats};
  step->x = tw_take(&space, values);
  step->spare = tw_take(&space, values);
  scratch->single_x = tw_take(&space, single->most_values);
  scratch->single_spare = tw_take(&space, single->most_values);
  step->rounded = tw_take(&space, rounded);
  step->thread_space = tw_take(&space, threads * thread_floats);
  step->temporary = space;
  return scratch;
}

void tw_scratch_free(tw_scratch *scratch) {
  if (scratch) free(scratch->allocation);
}

void tw_invite(tw_scratch *scratch, int open) { atomic_store(&scratch->team.open, open); }

void tw_help(tw_scratch *scratch, int thread) {
  if (thread < 1 || (size_t)thread >= scratch->threads || atomic_exchange(&scratch->is_helping[thread], true)) return;
  tw_help_team(&scratch->team, thread);
  atomic_store(&scratch->is_helping[thread], false);
}

// Checks a call's arguments, and makes its step.
static bool begin(Step *step, const tw_scratch *scratch, tw_direction direction,
                  tw_stream *const *streams, int count, int frames, int codebooks) {
  if (count < 1 || frames < 1 || (uint64_t)count * frames > scratch->max_frames) return false;
  if (codebooks < 1 || codebooks > scratch->model->info.codebooks) return false;
  for (int s = 0; s < count; s++)
    if (!streams[s] || streams[s]->model != scratch->model || streams[s]->direction != direction) return false;
  *step = scratch->empty_step;
  step->streams = streams;
  step->count = count;
  step->frames = frames;
  step->codebooks = codebooks;
  return true;
}

// Takes each frame through all of [first, end) before the next frame starts.
static void run_frame_by_frame(const tw_scratch *scratch, const Block *first, const Block *end, Step *step) {
  for (size_t frame = 0; frame < step->count * step->frames; frame++) {
    Step one = *step;
    one.streams += frame / step->frames;
    one.frames_done = frame % step->frames;
    one.count = one.frames = 1;
    one.x = scratch->single_x;
    one.spare = scratch->single_spare;
    memcpy(one.x, step->x + frame * first->in_values, sizeof(float) * first->in_values);
    for (const Block *b = first; b < end; b++) b->kind->run(b->block, &one);
    memcpy(step->spare + frame * end[-1].out_values, one.x, sizeof(float) * end[-1].out_values);
  }
  tw_swap(step);
}

static void run(const tw_scratch *scratch, const Tower *tower, Step *step) {
  const Block *end = tower->blocks + tower->count;
  for (const Block *first = tower->blocks, *next; first < end; first = next) {
    next = first + 1;
    if (first->batched) {
      first->kind->run(first->block, step);
      continue;
    }
    while (next < end && !next->batched) next++;
    run_frame_by_frame(scratch, first, next, step);
  }
}

static tw_status end(const Step *step) {
  for (size_t s = 0; s < step->count; s++) step->streams[s]->frame += step->frames;
  return TW_OK;
}

tw_status tw_encode(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                    const float *audio, int codebooks, int32_t *codes, float *latent) {
  const tw_model *model = scratch->model;
  Step step;
  if (!begin(&step, scratch, TW_ENCODE, streams, count, frames, codebooks)) return TW_BAD_ARGUMENT;
  step.codes_out = codes;
  step.latent_out = latent;
  memcpy(step.x, audio, sizeof(float) * count * frames * model->info.frame_samples * model->info.channels);
  run(scratch, &model->encoder, &step);
  return end(&step);
}

// Runs the decoder from its block `first`, whose input is in the step.
static tw_status decode_from(const tw_scratch *scratch, size_t first, Step *step, float *out, bool to_samples) {
  const tw_model *model = scratch->model;
  const tw_info *info = &model->info;
  if (to_samples && !info->synthesizes) return TW_BAD_ARGUMENT;
  run(scratch, &(Tower){model->decoder.count - first, model->decoder.blocks + first}, step);
  if (to_samples) run(scratch, &model->vocoder, step);
  const size_t values = to_samples ? info->frame_samples * info->channels : info->step_values;
  memcpy(out, step->x, sizeof(float) * step->count * step->frames * values);
  return end(step);
}

static tw_status decode(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                        const int32_t *codes, int codebooks, const float *trust, float *out,
                        bool to_samples) {
  const tw_info *info = &scratch->model->info;
  Step step;
  if (!begin(&step, scratch, TW_DECODE, streams, count, frames, codebooks)) return TW_BAD_ARGUMENT;
  for (int i = 0; i < count * frames * codebooks; i++)
    if (codes[i] < -1 || codes[i] >= info->codebook_size) return TW_BAD_ARGUMENT;
  step.codes_in = codes;
  step.trust = trust;
  return decode_from(scratch, 0, &step, out, to_samples);
}

tw_status tw_decode(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                    const int32_t *codes, int codebooks, const float *trust, float *audio) {
  return decode(scratch, streams, count, frames, codes, codebooks, trust, audio, true);
}

tw_status tw_decode_steps(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                          const int32_t *codes, int codebooks, const float *trust, float *steps) {
  return decode(scratch, streams, count, frames, codes, codebooks, trust, steps, false);
}

tw_status tw_decode_latent(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                           const float *latent, int to_samples, float *out) {
  const tw_info *info = &scratch->model->info;
  Step step;
  if (!begin(&step, scratch, TW_DECODE, streams, count, frames, 1)) return TW_BAD_ARGUMENT;
  memcpy(step.x, latent, sizeof(float) * count * frames * info->decoder_width);
  return decode_from(scratch, LATENT_BLOCKS, &step, out, to_samples);
}

tw_status tw_tail(const tw_stream *stream, float *audio) {
  const tw_model *model = stream->model;
  if (stream->direction != TW_DECODE || !model->info.synthesizes) return TW_BAD_ARGUMENT;
  const Block *last = model->vocoder.count ? &model->vocoder.blocks[model->vocoder.count - 1] : NULL;
  if (last && last->kind == &tw_vocoder) tw_vocoder_tail(last->block, stream, audio);
  else memset(audio, 0, sizeof(float) * model->info.delay_samples * model->info.channels);
  return TW_OK;
}
