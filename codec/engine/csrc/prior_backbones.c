// The layers that run across frames: a transformer, or RWKV-4. They mirror codec/prior/backbones.py.

#include "prior_backbones.h"

#include <stdlib.h>

// A transformer's memory has, for each layer and head, keys as [slot / EXACT_PANEL][head_width][EXACT_PANEL]
// and then values as [slot][padded head_width]. This is the size of either.
static size_t ring_values(const tw_prior *p) {
  return ROUND_UP(p->window, EXACT_PANEL) * ROUND_UP(p->head_width, EXACT_PANEL);
}

static void rotate(const tw_prior *p, int64_t *x, uint64_t position) {
  for (size_t i = 0; i < p->head_width / 2; i++) {
    const uint32_t step = (uint32_t)position * (uint32_t)p->rope_speeds[i] >> 20;
    const int64_t cosine = p->cos_table[step];
    const int64_t sine = p->cos_table[(step - TURN_STEPS / 4) % TURN_STEPS];
    const int64_t a = x[2 * i];
    const int64_t b = x[2 * i + 1];
    x[2 * i] = rescale(a * cosine - b * sine);
    x[2 * i + 1] = rescale(a * sine + b * cosine);
  }
}

// Sums of integers have no order, so the ring's slots need none either.
static void attend(Work *w, uint64_t steps, int64_t *query, int32_t *keys, int64_t *mixed) {
  const tw_prior *p = w->prior;
  const size_t size = p->head_width;
  const size_t value_stride = ROUND_UP(size, EXACT_PANEL);
  int64_t *key = query + p->width;
  const int64_t *value = key + p->width;
  int32_t *values = keys + ring_values(p);
  for (size_t i = 0; i < size; i++) query[i] = rescale(query[i] * p->query_scale);
  rotate(p, query, steps);
  rotate(p, key, steps);
  const size_t slot = steps % p->window;
  for (size_t i = 0; i < size; i++) {
    keys[(slot / EXACT_PANEL * size + i) * EXACT_PANEL + slot % EXACT_PANEL] = (int32_t)bound(key[i]);
    values[slot * value_stride + i] = (int32_t)bound(value[i]);
  }

  const size_t filled = MIN(steps + 1, p->window);
  tw_exact_operand(w, query, size);
  tw_exact_panels(w, keys, size, filled);
  for (size_t i = 0; i < filled; i++) w->counts[i] = rescale((int64_t)w->products[i]);
  const int64_t total = tw_exact_exponentials(p, w->counts, filled, 0);
  tw_exact_operand(w, w->counts, filled);
  p->kernels->exact_product(w->operand, filled, values, value_stride, value_stride, w->products);
  for (size_t i = 0; i < size; i++) mixed[i] = floor_divide((int64_t)w->products[i], total);
}

static void step_transformer(Work *w, uint64_t steps, int32_t *cache) {
  const tw_prior *p = w->prior;
  for (size_t i = 0; i < p->layer_count; i++) {
    const TransformerLayer *layer = &p->transformer_layers[i];
    tw_exact_norm(&layer->norm, w->x, p->width, w->normal);
    tw_exact_linear(w, &layer->in_proj, w->normal, w->wide, false);
    for (size_t at = 0; at < p->width; at += p->head_width, cache += 2 * ring_values(p))
      attend(w, steps, w->wide + at, cache, w->normal + at);
    tw_exact_linear(w, &layer->out_proj, w->normal, w->x, true);
    tw_exact_feed_forward(w, &layer->feed_forward);
  }
}

// An RWKV layer's memory is these vectors, each of its width.
enum { LAST_TIME_INPUT, MEAN, WEIGHT, PEAK, LAST_CHANNEL_INPUT, STATE_VECTORS };
enum { MEAN_BITS = 8, MAX_MEAN_WEIGHT = 1024 * EXP_TOP };

// A mean of values, whose weights add up to `weight * exp(peak)`.
typedef struct {
  int64_t mean, weight, peak;
} RunningMean;

static int64_t falloff(const tw_prior *p, int64_t distance) {
  const int64_t near_entry = p->exp_table[MIN(distance >> 6, EXP_STEPS - 1)];
  const int64_t far_entry = p->exp_table[MIN((distance >> 6) + 1, EXP_STEPS - 1)];
  return near_entry + ((far_entry - near_entry) * (distance & 63) >> 6);
}

static int64_t gated(const tw_prior *p, int64_t x, int64_t gate) {
  const int64_t small = falloff(p, llabs(gate));
  return floor_divide(bound(x) * (gate < 0 ? small : EXP_TOP), EXP_TOP + small);
}

static RunningMean joined(const tw_prior *p, RunningMean past, int64_t key, int64_t value) {
  const int64_t top = MAX(past.peak, key);
  const int64_t kept = past.weight * falloff(p, top - past.peak) / EXP_TOP;
  const int64_t added = falloff(p, top - key);
  const int64_t total = MAX(kept + added, 1);
  const int64_t mean = floor_divide(kept * past.mean + added * value * (1 << MEAN_BITS), total);
  return (RunningMean){mean, MIN(total, MAX_MEAN_WEIGHT), top};
}

// Of `normal` and `last`. The result is bounded.
static void project(Work *w, const Projection *projection, const int32_t *last, int64_t *out) {
  for (size_t i = 0; i < projection->matrix.inputs; i++)
    w->sums[i] = last[i] + rescale(projection->mix[i] * (bound(w->normal[i]) - last[i]));
  tw_exact_linear(w, &projection->matrix, w->sums, out, false);
  for (size_t i = 0; i < projection->matrix.outputs; i++) out[i] = bound(out[i]);
}

static void mix_time(Work *w, const RwkvLayer *layer, int32_t *memory, bool is_first) {
  const tw_prior *p = w->prior;
  int32_t *last = memory + LAST_TIME_INPUT * p->width;
  int32_t *means = memory + MEAN * p->width, *weights = memory + WEIGHT * p->width, *peaks = memory + PEAK * p->width;
  int64_t *gates = w->out, *keys = w->wide, *values = w->counts;
  tw_exact_norm(&layer->time.norm, w->x, p->width, w->normal);
  project(w, &layer->time.receptance, last, gates);
  project(w, &layer->time.key, last, keys);
  project(w, &layer->time.value, last, values);
  for (size_t i = 0; i < p->width; i++) {
    last[i] = (int32_t)bound(w->normal[i]);
    RunningMean past = {means[i], weights[i], is_first ? -LIMIT : peaks[i]};
    const RunningMean now = joined(p, past, keys[i] + layer->time.first[i], values[i]);
    w->normal[i] = gated(p, now.mean >> MEAN_BITS, gates[i]);
    past.peak += layer->time.decay[i];
    const RunningMean next = joined(p, past, keys[i], values[i]);
    means[i] = (int32_t)next.mean;
    weights[i] = (int32_t)next.weight;
    peaks[i] = (int32_t)next.peak;
  }
  tw_exact_linear(w, &layer->time.out, w->normal, w->x, true);
}

static void mix_channels(Work *w, const RwkvLayer *layer, int32_t *last) {
  const tw_prior *p = w->prior;
  int64_t *gates = w->out, *inner = w->wide, *update = w->counts;
  tw_exact_norm(&layer->channel.norm, w->x, p->width, w->normal);
  project(w, &layer->channel.receptance, last, gates);
  project(w, &layer->channel.key, last, inner);
  for (size_t i = 0; i < layer->channel.out.inputs; i++) inner[i] = rescale(MAX(inner[i], 0) * inner[i]);
  tw_exact_linear(w, &layer->channel.out, inner, update, false);
  for (size_t i = 0; i < p->width; i++) {
    last[i] = (int32_t)bound(w->normal[i]);
    w->x[i] += gated(p, update[i], gates[i]);
  }
}

static void step_rwkv(Work *w, uint64_t steps, int32_t *memory) {
  const tw_prior *p = w->prior;
  for (size_t i = 0; i < p->layer_count; i++, memory += STATE_VECTORS * p->width) {
    mix_time(w, &p->rwkv_layers[i], memory, steps == 0);
    mix_channels(w, &p->rwkv_layers[i], memory + LAST_CHANNEL_INPUT * p->width);
  }
}

uint64_t tw_backbone_memory(const tw_prior *p) {
  const uint64_t layers = p->layer_count;
  return p->rwkv_layers ? layers * STATE_VECTORS * p->width : layers * (p->width / p->head_width) * 2 * ring_values(p);
}

void tw_backbone_step(Work *w, uint64_t step, int32_t *memory) {
  (w->prior->rwkv_layers ? step_rwkv : step_transformer)(w, step, memory);
}
