// A transformer layer's arithmetic for x86-64 with AVX2 and FMA. kernel.py is its only caller.
//
// Everything is one product: a few rows against a panel of 16 columns, with the sums held in
// registers. Weights come packed as panels, and cached keys are stored as panels. The functions
// keep no state and allocate nothing, so any threads may run them at once on their own rows.

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define FAST __attribute__((target("avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline)) FAST
#define EACH_ROW _Pragma("GCC unroll 6") for (int r = 0; r < rows; r++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum { PANEL = 16, BLOCK_ROWS = 48, GROUP = 32, VALUE_SLOTS = 64 };

typedef enum { FLOAT32, FLOAT16, INT8 } Kind;
typedef int64_t i64;
typedef __m256 lanes;
typedef int32_t int_lanes __attribute__((vector_size(32)));

typedef struct {
  i64 kind, inputs, outputs;  // outputs are a multiple of PANEL
  const void *panels;         // [panel][input][16], or for INT8 [panel][input / 2][16][2]
  const float *scales;        // of each output
} Matrix;

typedef struct {
  i64 heads, head_width, window, slots;
  const float *gain1, *bias1, *gain2, *bias2;
  Matrix in_proj, out_proj, up, down;
} Layer;

int tw_supported(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

INLINE lanes load(const float *p) { return _mm256_loadu_ps(p); }
INLINE lanes load_halves(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE lanes all(float x) { return _mm256_set1_ps(x); }
INLINE void put(float *p, lanes x, int add) { _mm256_storeu_ps(p, add ? _mm256_add_ps(x, load(p)) : x); }
INLINE float total(lanes x) { return x[0] + x[1] + x[2] + x[3] + (x[4] + x[5] + x[6] + x[7]); }

INLINE float largest(lanes x) {
  float top = x[0];
  for (int i = 1; i < 8; i++) top = x[i] > top ? x[i] : top;
  return top;
}

// For x <= 0, to within two units in the last place.
INLINE lanes exponential(lanes x) {
  x = _mm256_max_ps(x, all(-60));
  lanes twos = _mm256_round_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  lanes r = x - twos * 0.693359375f + twos * 2.12194440e-4f;  // ln 2, in two parts
  lanes p = ((r * 1.39485811e-3f + 8.37512589e-3f) * r + 4.16662183e-2f) * r + 1.66664155e-1f;
  p = ((p * r + 0.5f) * r + 1.0f) * r + 1.0f;
  __m256i power = _mm256_slli_epi32(_mm256_cvtps_epi32(twos), 23);
  return (lanes)_mm256_add_epi32((__m256i)p, power);
}

// The normal tail is formula 7.1.26 of Abramowitz and Stegun, which is good to 1e-7.
INLINE lanes gelu(lanes x) {
  lanes size = _mm256_andnot_ps(all(-0.0f), x), t = 1.0f / (1.0f + size * 0.231641883f);
  lanes p = (((t * 0.5307027145f - 0.7265760135f) * t + 0.7107068705f) * t - 0.142248368f) * t;
  lanes tail = (p + 0.127414796f) * t * exponential(x * x * -0.5f);
  return _mm256_max_ps(x, all(0)) - size * tail;
}

// One panel of a product, and what to prefetch meanwhile: `pace` more bytes of `ahead` a step.
typedef struct {
  const void *a, *b;
  float *c;
  i64 a_stride, b_stride, c_stride, steps, pace;
  const char *ahead;
  const float *a_scales, *b_scales;
  int add;
  Kind kind;
} Product;

INLINE void float_tile(const Product *p, i64 first, const int rows, const int half) {
  const float *a = (const float *)p->a + first * p->a_stride, *b = p->b;
  const i64 b_stride = half ? PANEL / 2 : p->b_stride;
  const char *ahead = p->ahead;
  lanes left[6], right[6];
  EACH_ROW left[r] = right[r] = all(0);
  for (i64 k = 0; k < p->steps; k++, b += b_stride, ahead += p->pace) {
    _mm_prefetch(ahead, _MM_HINT_T1);
    lanes b0 = half ? load_halves(b) : load(b), b1 = half ? load_halves(b + 4) : load(b + 8);
    EACH_ROW {
      lanes x = all(a[r * p->a_stride + k]);
      left[r] = _mm256_fmadd_ps(x, b0, left[r]), right[r] = _mm256_fmadd_ps(x, b1, right[r]);
    }
  }
  EACH_ROW {
    float *c = p->c + (first + r) * p->c_stride;
    if (p->b_scales) left[r] *= load(p->b_scales), right[r] *= load(p->b_scales + 8);
    put(c, left[r], p->add), put(c + 8, right[r], p->add);
  }
}

// A step takes two inputs, as a pair of int16.
INLINE void int8_tile(const Product *p, i64 first, const int rows) {
  const float *a = (const float *)p->a + first * p->a_stride;
  const __m128i *b = p->b;
  const char *ahead = p->ahead;
  int_lanes left[6] = {0}, right[6] = {0};
  for (i64 k = 0; k < p->steps; k++, b += 2, ahead += p->pace) {
    _mm_prefetch(ahead, _MM_HINT_T1);
    __m256i b0 = _mm256_cvtepi8_epi16(_mm_loadu_si128(b));
    __m256i b1 = _mm256_cvtepi8_epi16(_mm_loadu_si128(b + 1));
    EACH_ROW {
      __m256i x = (__m256i)_mm256_broadcast_ss(a + r * p->a_stride + k);
      left[r] += (int_lanes)_mm256_madd_epi16(x, b0);
      right[r] += (int_lanes)_mm256_madd_epi16(x, b1);
    }
  }
  EACH_ROW {
    float *c = p->c + (first + r) * p->c_stride, scale = p->a_scales[first + r];
    put(c, _mm256_cvtepi32_ps((__m256i)left[r]) * load(p->b_scales) * scale, p->add);
    put(c + 8, _mm256_cvtepi32_ps((__m256i)right[r]) * load(p->b_scales + 8) * scale, p->add);
  }
}

// The tiles share out the prefetching of the next `bytes`, so that memory is read at an even pace.
static FAST void panel(Product p, i64 rows, const void *next, i64 bytes) {
  const i64 most = p.kind == INT8 ? 4 : 6;
  p.ahead = next, p.pace = bytes / (p.steps * ((rows + most - 1) / most)) + 1;
  for (i64 first = 0, count; first < rows; first += count, p.ahead += p.pace * p.steps) {
    count = rows - first == 8 ? 4 : MIN(rows - first, most);
#define TILE(n)                                              \
  case n:                                                    \
    if (p.kind == INT8) int8_tile(&p, first, n);             \
    else if (p.kind == FLOAT16) float_tile(&p, first, n, 1); \
    else float_tile(&p, first, n, 0);                        \
    break;
    switch (count) { TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) }
  }
}

// Rounds a row to 13 bits and a sign, which 2,048 products with int8 cannot overflow.
static FAST float round_row(const float *x, i64 width, int16_t *out) {
  lanes top = all(1e-30f);
  for (i64 i = 0; i < width; i += 8) top = _mm256_max_ps(top, _mm256_andnot_ps(all(-0.0f), load(x + i)));
  float scale = largest(top) / 8191;
  for (i64 i = 0; i < width; i += 8) {
    __m256i whole = _mm256_cvtps_epi32(load(x + i) * (1 / scale));
    __m128i low = _mm256_castsi256_si128(whole), high = _mm256_extracti128_si256(whole, 1);
    _mm_storeu_si128((__m128i *)(out + i), _mm_packs_epi32(low, high));
  }
  return scale;
}

// out = x w, or with `add`, out += x w. `spare` has room for the rows again, if `w` is int8.
static FAST void multiply(const Matrix *w, const float *x, i64 rows, float *out, int add, float *spare) {
  Product p = {x, NULL, NULL, w->inputs, PANEL, w->outputs, w->inputs, .add = add, .kind = w->kind};
  float scales[BLOCK_ROWS];
  if (w->kind == INT8) {
    for (i64 r = 0; r < rows; r++)
      scales[r] = round_row(x + r * w->inputs, w->inputs, (int16_t *)spare + r * w->inputs);
    p.a = spare, p.a_stride = p.steps = w->inputs / 2, p.a_scales = scales;
  }
  const i64 bytes = w->inputs * PANEL * (4 >> w->kind);
  for (i64 column = 0; column < w->outputs; column += PANEL) {
    const char *b = (const char *)w->panels + column / PANEL * bytes;
    p.b = b, p.c = out + column, p.b_scales = w->scales + column;
    panel(p, rows, b + bytes, bytes);
  }
}

static FAST void normalise(const float *x, i64 rows, i64 width, const float *gain, const float *bias, float *out) {
  for (i64 r = 0; r < rows; r++, x += width, out += width) {
    lanes sum = all(0), squares = all(0);
    for (i64 i = 0; i < width; i += 8) sum += load(x + i);
    float mean = total(sum) / width;
    for (i64 i = 0; i < width; i += 8) squares += (load(x + i) - mean) * (load(x + i) - mean);
    float scale = 1 / sqrtf(total(squares) / width + 1e-5f);
    for (i64 i = 0; i < width; i += 8)
      put(out + i, (load(x + i) - mean) * scale * load(gain + i) + load(bias + i), 0);
  }
}

// Turns scores[from..to) into weights, and the rest of the row into zeros. Returns their sum.
static FAST float softmax(float *scores, i64 from, i64 to, i64 span) {
  for (i64 i = 0; i < from; i++) scores[i] = -INFINITY;
  for (i64 i = to; i < span; i++) scores[i] = -INFINITY;
  lanes top = all(-INFINITY), sum = all(0);
  for (i64 i = 0; i < span; i += PANEL)
    top = _mm256_max_ps(top, _mm256_max_ps(load(scores + i), load(scores + i + 8)));
  top = all(largest(top));
  for (i64 i = 0; i < span; i += 8) {
    lanes weights = exponential(load(scores + i) - top);
    put(scores + i, weights, 0), sum += weights;
  }
  memset(scores, 0, from * sizeof(float)), memset(scores + to, 0, (span - to) * sizeof(float));
  return total(sum);
}

// RoPE on adjacent pairs. `turn` holds each pair's cosine and sine.
static FAST void rotate(float *x, const float *turn, i64 width) {
  for (i64 i = 0; i < width; i += 8) {
    lanes pairs = load(x + i), swapped = _mm256_permute_ps(pairs, 0xb1), by = load(turn + i);
    put(x + i, _mm256_fmaddsub_ps(pairs, _mm256_moveldup_ps(by), swapped * _mm256_movehdup_ps(by)), 0);
  }
}

// Up to GROUP queries of one head, whose own keys and values are in the rings already.
static FAST void attend_group(const Layer *l, const float *q, i64 rows, i64 start, const float *keys,
                              const float *values, float *out, float *scores) {
  const i64 size = l->head_width, width = l->heads * size, stride = l->slots + 3 * PANEL;
  const i64 oldest = start < l->window ? 0 : start - l->window + 1, base = oldest / PANEL * PANEL;
  const i64 span = (start + rows - base + PANEL - 1) / PANEL * PANEL;

  for (i64 at = 0; at < span; at += PANEL) {
    const float *b = keys + (base + at) % l->slots * size;
    Product p = {q, b, scores + at, 3 * width, PANEL, stride, size};
    panel(p, rows, b + 2 * PANEL * size, PANEL * size * sizeof(float));
  }
  float sums[GROUP];
  for (i64 r = 0; r < rows; r++) {
    i64 to = start + r + 1 - base;
    sums[r] = softmax(scores + r * stride, to > l->window ? to - l->window : 0, to, span);
  }
  for (i64 at = 0, count; at < span; at += count) {
    const i64 slot = (base + at) % l->slots;
    count = MIN(MIN(span - at, l->slots - slot), VALUE_SLOTS);
    for (i64 column = 0; column < size; column += PANEL) {
      Product p = {scores + at, values + slot * size + column, out + column, stride, size, width, count, .add = at > 0};
      panel(p, rows, values + (slot + count) * size + column * count, count * PANEL * sizeof(float));
    }
  }
  for (i64 r = 0; r < rows; r++)
    for (i64 i = 0; i < size; i += 8) put(out + r * width + i, load(out + r * width + i) / sums[r], 0);
}

// How many floats of scratch a thread needs for this layer.
i64 tw_scratch(const Layer *l) {
  return BLOCK_ROWS * 2 * (l->up.inputs + l->up.outputs) + GROUP * (l->slots + 3 * PANEL);
}

// How many slots a ring needs: a group's keys are written before its queries read.
i64 tw_slots(i64 window) { return (window - 1 + GROUP + PANEL - 1) / PANEL * PANEL; }

FAST void tw_linear(const Matrix *w, const float *x, i64 rows, float *out) {
  for (i64 r = 0; r < rows; r += BLOCK_ROWS)
    multiply(w, x + r * w->inputs, MIN(rows - r, BLOCK_ROWS), out + r * w->outputs, 0, NULL);
}

// A layer's first part: x [rows, width] -> qkv [rows, 3 * width].
FAST void tw_project(const Layer *l, const float *x, i64 rows, float *qkv, float *scratch) {
  const i64 width = l->up.inputs;
  for (i64 r = 0; r < rows; r += BLOCK_ROWS) {
    const i64 count = MIN(rows - r, BLOCK_ROWS);
    normalise(x + r * width, count, width, l->gain1, l->bias1, scratch);
    multiply(&l->in_proj, scratch, count, qkv + r * 3 * width, 0, scratch + count * width);
  }
}

// Its second, for some heads of one stream, whose first row is at position `start`.
// `cache` is [heads][keys, values][slots * head_width], and `turns` [rows][head_width].
FAST void tw_attend(const Layer *l, float *qkv, i64 rows, i64 start, const float *turns, float *cache,
                    i64 first_head, i64 heads, float *mixed, float *scratch) {
  const i64 size = l->head_width, width = l->heads * size;
  for (i64 head = first_head; head < first_head + heads; head++) {
    float *keys = cache + 2 * head * l->slots * size, *values = keys + l->slots * size;
    for (i64 first = 0; first < rows; first += GROUP) {
      const i64 count = MIN(rows - first, GROUP);
      for (i64 r = first; r < first + count; r++) {
        float *q = qkv + r * 3 * width + head * size, *k = q + width;
        const i64 slot = (start + r) % l->slots;
        rotate(q, turns + r * size, size), rotate(k, turns + r * size, size);
        for (i64 i = 0; i < size; i++) keys[(slot / PANEL * size + i) * PANEL + slot % PANEL] = k[i];
        memcpy(values + slot * size, k + width, size * sizeof(float));
      }
      attend_group(l, qkv + first * 3 * width + head * size, count, start + first, keys, values,
                   mixed + first * width + head * size, scratch);
    }
  }
}

// Its third: adds the attention's result to x, and then the feed-forward's.
FAST void tw_finish(const Layer *l, float *x, i64 rows, const float *mixed, float *scratch) {
  const i64 width = l->up.inputs, inner = l->up.outputs;
  float *normal = scratch, *hidden = normal + BLOCK_ROWS * width, *spare = hidden + BLOCK_ROWS * inner;
  for (i64 r = 0; r < rows; r += BLOCK_ROWS) {
    const i64 count = MIN(rows - r, BLOCK_ROWS);
    multiply(&l->out_proj, mixed + r * width, count, x + r * width, 1, spare);
    normalise(x + r * width, count, width, l->gain2, l->bias2, normal);
    multiply(&l->up, normal, count, hidden, 0, spare);
    for (i64 i = 0; i < count * inner; i += 8) put(hidden + i, gelu(load(hidden + i)), 0);
    multiply(&l->down, hidden, count, x + r * width, 1, spare);
  }
}
