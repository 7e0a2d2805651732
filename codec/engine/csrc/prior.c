// Runs the prior: its backbone across frames, then a small network down each frame's codebooks.

#include <stdlib.h>
#include <string.h>

#include "prior_backbones.h"

enum { REPEAT_GAIN = 4 };

struct tw_prior_state {
  const tw_prior *prior;
  void *allocation;
  uint64_t steps;
  int32_t last[MAX_PRIOR_CODEBOOKS];  // the newest frame
  int64_t *hidden;                    // what the frames so far say of the next
  int32_t *memory;                    // the backbone's, right after `hidden`
};

// One step of the backbone, from the inputs in `wide`.
static void advance(Work *w, tw_prior_state *s) {
  const tw_prior *p = s->prior;
  tw_exact_linear(w, &p->input, w->wide, w->x, false);
  tw_backbone_step(w, s->steps++, s->memory);
  tw_exact_norm(&p->out_norm, w->x, p->width, s->hidden);
}

static void copy_vector(const tw_prior *p, size_t book, int32_t code, int64_t *out) {
  for (size_t i = 0; i < p->code_width; i++) out[i] = code < 0 ? 0 : p->books[book].vectors[code * p->code_width + i];
}

static void take_frame(Work *w, tw_prior_state *s, const int32_t *codes, size_t codebooks) {
  for (size_t k = 0; k < s->prior->codebooks; k++) {
    s->last[k] = k < codebooks ? codes[k] : -1;
    copy_vector(s->prior, k, s->last[k], w->wide + k * s->prior->code_width);
  }
  advance(w, s);
}

// Fills `counts` for codebook k, and returns their total. Call it for each k in turn, from 0.
static int64_t predict(Work *w, const tw_prior_state *s, size_t k) {
  const tw_prior *p = s->prior;
  const PriorBook *book = &p->books[k];
  if (k == 0) tw_exact_linear(w, &p->context, s->hidden, w->sums, false);
  for (size_t i = 0; i < p->depth_width; i++) w->x[i] = w->sums[i] + book->place_bias[i];
  for (size_t i = 0; i < p->depth_layer_count; i++) tw_exact_feed_forward(w, &p->depth_layers[i]);
  for (size_t i = 0; i < book->out.outputs; i++) w->out[i] = book->out_bias[i];
  tw_exact_linear(w, &book->out, w->x, w->out, true);
  tw_exact_linear(w, &book->features, w->out, w->counts, false);
  if (s->last[k] >= 0) w->counts[s->last[k]] += REPEAT_GAIN * w->out[book->features.inputs];
  return tw_exact_exponentials(p, w->counts, p->codebook_size, 1);
}

static void add_code(Work *w, size_t k, int32_t code) {
  copy_vector(w->prior, k, code, w->out);
  tw_exact_linear(w, &w->prior->books[k].said, w->out, w->sums, true);
}

// Of a state's `hidden` and its `memory`, which lie in one block.
static uint64_t array_bytes(const tw_prior *p) { return p->width * sizeof(int64_t) + tw_backbone_memory(p) * sizeof(int32_t); }

static tw_prior_state *allocate_state(const tw_prior *p) {
  const size_t header = ROUND_UP(sizeof(tw_prior_state), 64);
  void *allocation;
  tw_prior_state *s = tw_allocate_alone(header + array_bytes(p), &allocation);
  if (!s) return NULL;
  *s = (tw_prior_state){.prior = p, .allocation = allocation, .hidden = (int64_t *)((char *)s + header)};
  s->memory = (int32_t *)(s->hidden + p->width);
  return s;
}

tw_prior_state *tw_prior_state_new(const tw_prior *p) {
  Work *w = tw_exact_work(p);
  tw_prior_state *s = w ? allocate_state(p) : NULL;
  if (s) {
    for (size_t k = 0; k < p->codebooks; k++) s->last[k] = -1;
    for (size_t i = 0; i < p->input.inputs; i++) w->wide[i] = p->start[i];
    advance(w, s);
  }
  free(w);
  return s;
}

tw_prior_state *tw_prior_state_copy(const tw_prior_state *state) {
  tw_prior_state *copy = allocate_state(state->prior);
  if (!copy) return NULL;
  copy->steps = state->steps;
  memcpy(copy->last, state->last, sizeof copy->last);
  memcpy(copy->hidden, state->hidden, array_bytes(state->prior));
  return copy;
}

void tw_prior_state_free(tw_prior_state *state) {
  if (state) free(state->allocation);
}

static bool fits(const tw_prior_state *s, int frames, int codebooks) {
  return frames >= 0 && codebooks >= 1 && (size_t)codebooks <= s->prior->codebooks;
}

tw_status tw_prior_observe(tw_prior_state *s, const int32_t *codes, int frames, int codebooks,
                           int64_t *intervals, float *stopped) {
  if (!fits(s, frames, codebooks)) return TW_BAD_ARGUMENT;
  for (size_t i = 0; i < (size_t)frames * codebooks; i++)
    if (codes[i] < (intervals ? 0 : -1) || codes[i] >= (int32_t)s->prior->codebook_size) return TW_BAD_ARGUMENT;
  Work *w = tw_exact_work(s->prior);
  if (!w) return TW_NO_MEMORY;
  for (int frame = 0; frame < frames; frame++, codes += codebooks) {
    for (int k = 0; intervals && k < codebooks; k++, intervals += 3) {
      intervals[2] = predict(w, s, k);
      intervals[1] = w->counts[codes[k]];
      int64_t start = 0;
      for (int32_t code = 0; code < codes[k]; code++) start += w->counts[code];
      intervals[0] = start;
      add_code(w, k, codes[k]);
    }
    take_frame(w, s, codes, codebooks);
    tw_exact_linear(w, &s->prior->stop, s->hidden, w->out, false);
    if (stopped) stopped[frame] = (float)((double)(w->out[0] + s->prior->stop_bias[0]) / ONE);
  }
  free(w);
  return TW_OK;
}

// The range decoder of docs/file-format.md. Its first range, 2^64, is held as 0.
tw_status tw_prior_decode(tw_prior_state *s, const uint8_t *data, size_t bytes, int frames,
                          int codebooks, int32_t *codes) {
  if (!fits(s, frames, codebooks)) return TW_BAD_ARGUMENT;
  Work *w = tw_exact_work(s->prior);
  if (!w) return TW_NO_MEMORY;
  uint64_t range = 0;
  uint64_t offset = 0;
  size_t read = 0;
  for (; read < 8; read++) offset = offset << 8 | (read < bytes ? data[read] : 0);
  for (int frame = 0; frame < frames; frame++, codes += codebooks) {
    for (int k = 0; k < codebooks; k++) {
      const uint64_t total = predict(w, s, k);
      const uint64_t unit = (range - total) / total + 1;
      offset = MIN(offset, unit * total - 1);
      const int64_t target = offset / unit;
      int32_t code = 0;
      int64_t start = 0;
      while (start + w->counts[code] <= target) start += w->counts[code++];
      offset -= unit * start;
      for (range = unit * w->counts[code]; range < (uint64_t)1 << 56; range <<= 8, read++)
        offset = offset << 8 | (read < bytes ? data[read] : 0);
      add_code(w, k, codes[k] = code);
    }
    take_frame(w, s, codes, codebooks);
  }
  free(w);
  return TW_OK;
}

tw_status tw_prior_guess(tw_prior_state *s, int32_t *codes, float *trust) {
  const tw_prior *p = s->prior;
  Work *w = tw_exact_work(s->prior);
  if (!w) return TW_NO_MEMORY;
  for (size_t k = 0; k < p->codebooks; k++) {
    const PriorBook *book = &p->books[k];
    const int64_t total = predict(w, s, k);
    int64_t *mean = w->out;
    for (size_t i = 0; i < p->code_width; i++) {
      int64_t sum = 0;
      for (size_t code = 0; code < p->codebook_size; code++) sum += w->counts[code] * book->vectors[code * p->code_width + i];
      mean[i] = floor_divide(sum, total);
    }
    for (size_t i = p->code_width; i < p->feature_width; i++) mean[i] = 0;
    tw_exact_multiply(w, &book->features, mean);
    size_t best = 0;
    for (size_t code = 0; code < p->codebook_size; code++) {
      w->products[code] /= book->lengths[code];
      if (w->products[code] > w->products[best]) best = code;
    }
    codes[k] = (int32_t)best;
    trust[k] = (float)(w->products[best] / book->lengths[best]);
    tw_exact_linear(w, &book->said, mean, w->sums, true);
  }
  free(w);
  return TW_OK;
}
