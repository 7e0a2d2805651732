// The kernels, written once. Each isa_*.c defines its vectors and then includes this:
//
//   KERNELS, ISA_NAME, TARGET       the table's name, the ISA's name, each function's attribute
//   LANES, TILE_ROWS, TILE_VECTORS  a vector's floats, and the sums that fit in registers
//   vec, words                      floats and uint32s, on which C's operators work
//   vfma, vmax, vmin, signed_to_float, store_pairs, dot_int16, dot_int8, INT8_OFFSET
//   HAS_HALVES with load_halves and store_halves
//   and perhaps some that products_template.h lists

#include <math.h>
#include <string.h>

#include "kernels.h"

// GCC does not align the stack for wide vectors on Windows, and yet spills them with aligned moves
// (its bug 54412). These assembler macros turn each such move into its unaligned twin.
#if defined(_WIN64) && !defined(__clang__) && defined(__x86_64__)
#define REPLACE(move, with) ".macro " move " operands:vararg\n" with " \\operands\n.endm\n"
__asm__(REPLACE("vmovaps", "vmovups") REPLACE("vmovapd", "vmovupd") REPLACE("vmovdqa", "vmovdqu")
        REPLACE("vmovdqa32", "vmovdqu32") REPLACE("vmovdqa64", "vmovdqu64"));
#endif

// A build with sanitizers turns it off, or it would take minutes. Clang accepts GCC's form, but
// applies it before inlining has made the counts constant, and then keeps the sums in memory.
#if !defined(UNROLLED) && defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#elif !defined(UNROLLED)
#define UNROLLED _Pragma("GCC unroll 8")
#endif

#ifndef HAS_HALVES
#define HAS_HALVES 0
#define load_halves load
#define store_halves store
#endif

#include "vector_math.h"
#include "products_template.h"
#include "unit_template.h"

// `activation` is a constant at each call, so that no loop has to test it. `f` is a copy, which
// stores to `out` cannot alias.
INLINE void finish_with(const Finish f, const Activation activation) {
  const int count = PANEL_VECTORS;
  vec scales[PANEL_VECTORS], biases[PANEL_VECTORS];
  EACH(v) scales[v] = load(f.scales + v * LANES), biases[v] = load(f.biases + v * LANES);
  for (size_t r = 0; r < f.rows; r++) {
    float *out = f.out + r * f.out_stride;
    vec y[PANEL_VECTORS];
    EACH(v) y[v] = (size_t)v * LANES < f.columns ? load(f.sums + r * PANEL + v * LANES) : splat(0);
    if (f.row_scales) EACH(v) y[v] = (y[v] - load(f.offsets + v * LANES)) * f.row_scales[r];
    EACH(v) y[v] = vfma(y[v], scales[v], biases[v]);
    activate(y, count, activation);
    EACH(v) {
      float *to = out + v * LANES;
      if ((size_t)(v + 1) * LANES <= f.columns) {
        store(to, f.accumulate ? y[v] + load(to) : y[v]);
      } else if ((size_t)v * LANES < f.columns) {
        float last[LANES];
        store(last, y[v]);
        for (size_t i = 0; i < f.columns % LANES; i++) to[i] = last[i] + (f.accumulate ? to[i] : 0);
      }
    }
  }
}

INLINE void finish_panel(Finish f, const Activation activation) {
  if (f.columns < PANEL) {
    finish_with(f, activation);
    return;
  }
  f.columns = PANEL;  // now a constant, which takes the tests out of the loop
  finish_with(f, activation);
}

static TARGET void finish(const Finish *f) {
  switch (f->activation) {
    case NO_ACTIVATION: finish_panel(*f, NO_ACTIVATION); break;
    case GELU: finish_panel(*f, GELU); break;
    case ELU: finish_panel(*f, ELU); break;
  }
}

// The points are 0, 1, -1, 2, -2 and infinity. codec/engine/winograd.py transforms the weights.
static TARGET void to_points(const Transform *given) {
  const Transform t = *given;
  for (size_t c = 0; c < t.width; c += LANES) {
    vec d[WINOGRAD_POINTS - 1];
    UNROLLED for (int i = 0; i < WINOGRAD_POINTS - 1; i++) d[i] = load(t.tokens + i * t.token_stride + c);
    const vec even_at_1 = vfma(d[2], splat(-4), d[4]), odd_at_1 = vfma(d[1], splat(-4), d[3]);
    const vec even_at_2 = d[4] - d[2], half_odd_at_2 = d[3] - d[1];
    float *points = t.points + c;
    store(points, vfma(d[0] - d[2], splat(4), even_at_2));
    store(points + t.point_stride, even_at_1 + odd_at_1);
    store(points + 2 * t.point_stride, even_at_1 - odd_at_1);
    store(points + 3 * t.point_stride, vfma(half_odd_at_2, splat(2), even_at_2));
    store(points + 4 * t.point_stride, vfma(half_odd_at_2, splat(-2), even_at_2));
    if (t.taps == 3)
      store(points + 5 * t.point_stride, vfma(half_odd_at_2, splat(-4), load(t.tokens + 5 * t.token_stride + c) - d[3]));
  }
}

static TARGET void from_points(const Transform *given, const float *biases, Activation activation, bool accumulate) {
  const Transform t = *given;
  for (size_t c = 0; c < t.width; c += LANES) {
    vec m[WINOGRAD_POINTS];
    UNROLLED for (int i = 0; i < WINOGRAD_POINTS - 1; i++) m[i] = load(t.points + i * t.point_stride + c);
    m[5] = t.taps == 3 ? load(t.points + 5 * t.point_stride + c) : splat(0);
    const vec even_at_1 = m[1] + m[2] + load(biases + c), odd_at_1 = m[1] - m[2] + load(biases + c);
    const vec even_at_2 = m[3] + m[4], odd_at_2 = m[3] - m[4];
    vec y[WINOGRAD_OUTPUTS] = {
        m[0] + even_at_1 + even_at_2,
        vfma(odd_at_2, splat(2), odd_at_1),
        vfma(even_at_2, splat(4), even_at_1),
        vfma(odd_at_2, splat(8), odd_at_1) + m[5],
    };
    activate(y, WINOGRAD_OUTPUTS, activation);
    UNROLLED for (int i = 0; i < WINOGRAD_OUTPUTS; i++) {
      float *out = t.tokens + i * t.token_stride + c;
      store(out, accumulate ? y[i] + load(out) : y[i]);
    }
  }
}

static TARGET float largest(const float *x, size_t count) {
  vec tops = splat(-INFINITY);
  size_t i = 0;
  for (; i + LANES <= count; i += LANES) tops = vmax(tops, load(x + i));
  float top = lane_max(tops);
  for (; i < count; i++) top = MAX(top, x[i]);
  return top;
}

INLINE float largest_size(const float *x, size_t count) {
  vec tops = splat(1e-30f);
  size_t i = 0;
  for (; i + LANES <= count; i += LANES) tops = vmax(tops, vabs(load(x + i)));
  float top = lane_max(tops);
  for (; i < count; i++) top = MAX(top, fabsf(x[i]));
  return top;
}

// In its low bits, in two's complement.
INLINE uint32_t nearest_integer(float x) {
  const float shifted = x + ROUNDER;
  uint32_t bits;
  memcpy(&bits, &shifted, 4);
  return bits;
}

static TARGET float round_to_int8(const float *restrict x, size_t count, void *restrict out) {
  const float unit = largest_size(x, count) * (1.0f / 127);
  const float units = 1 / unit;
  for (size_t i = 0; i < count; i++) ((uint8_t *)out)[i] = (uint8_t)(nearest_integer(x[i] * units) + INT8_OFFSET);
  return unit;
}

// Rounds `count` groups of `size` inputs, which is a multiple of MAX_LANES. Finding a group's scale is
// one long chain, so several go side by side.
INLINE void round_groups(const float *restrict x, size_t size, float *restrict out, const int count) {
  vec squares[SIDE_BY_SIDE];
  float lengths[SIDE_BY_SIDE], units[SIDE_BY_SIDE];
  EACH(g) squares[g] = splat(1e-30f);  // silence needs a scale too
  for (size_t i = 0; i < size; i += LANES)
    EACH(g) squares[g] = vfma(load(x + g * size + i), load(x + g * size + i), squares[g]);
  EACH(g) lengths[g] = sqrtf(lane_sum(squares[g]));
  EACH(g) units[g] = GROUP_LENGTH / lengths[g];
  EACH(g) out[g * (1 + size / 2)] = lengths[g] * (1.0f / GROUP_LENGTH);
  for (size_t i = 0; i < size; i += LANES)
    EACH(g) store_pairs((char *)(out + g * (1 + size / 2) + 1) + 2 * i, load(x + g * size + i) * units[g]);
}

static TARGET void round_to_pairs(const float *x, size_t count, size_t group, float *out) {
  for (const size_t many = SIDE_BY_SIDE * group; count >= many; count -= many, x += many, out += SIDE_BY_SIDE + many / 2)
    round_groups(x, group, out, SIDE_BY_SIDE);
  for (size_t size; (size = MIN(count, group)); count -= size, x += size, out += 1 + size / 2) {
    float padded[2 * BLOCK_STEPS];
    if (size % MAX_LANES) memcpy(memset(padded, 0, sizeof(float) * ROUND_UP(size, MAX_LANES)), x, sizeof(float) * size);
    round_groups(size % MAX_LANES ? padded : x, ROUND_UP(size, MAX_LANES), out, 1);
  }
}

static TARGET void round_to_halves(const float *x, size_t count, void *out) {
  for (size_t i = 0; i < count; i += LANES) store_halves((uint16_t *)out + i, load(x + i));
}

#define ELEMENTWISE(name, function)                                       \
  INLINE void name##_at(const float *x, float *out, const int count) {    \
    vec y[SIDE_BY_SIDE];                                                  \
    EACH(v) y[v] = load(x + v * LANES);                                   \
    function(y, count);                                                   \
    EACH(v) store(out + v * LANES, y[v]);                                 \
  }                                                                       \
  static TARGET void name(const float *x, size_t count, float *out) {     \
    size_t i = 0;                                                         \
    for (; i + SIDE_BY_SIDE * LANES <= count; i += SIDE_BY_SIDE * LANES)  \
      name##_at(x + i, out + i, SIDE_BY_SIDE);                            \
    for (; i < count; i += LANES) name##_at(x + i, out + i, 1);           \
  }
ELEMENTWISE(elu_each, elus)
ELEMENTWISE(gelu_each, gelus)
ELEMENTWISE(exp_each, exps)
ELEMENTWISE(log_each, logs)

static TARGET void layer_norm(const float *x, size_t width, const float *gain, const float *bias,
                              float *out) {
  vec sums = splat(0);
  for (size_t i = 0; i < width; i += LANES) sums += load(x + i);
  const float mean = lane_sum(sums) / width;
  vec squares = splat(0);
  for (size_t i = 0; i < width; i += LANES) squares = vfma(load(x + i) - mean, load(x + i) - mean, squares);
  const float scale = 1 / sqrtf(lane_sum(squares) / width + 1e-5f);
  for (size_t i = 0; i < width; i += LANES)
    store(out + i, vfma((load(x + i) - mean) * scale, load(gain + i), load(bias + i)));
}

// RoPE on adjacent pairs. `turns` holds each pair's cosine and sine.
static TARGET void rotate(float *restrict x, const float *restrict turns, size_t width) {
  for (size_t i = 0; i < width; i += 2) {
    const float a = x[i];
    const float b = x[i + 1];
    x[i] = a * turns[i] - b * turns[i + 1];
    x[i + 1] = a * turns[i + 1] + b * turns[i];
  }
}

INLINE vec add_weights(vec sums, float *scores, float top, const int count) {
  vec weights[SIDE_BY_SIDE];
  EACH(v) weights[v] = load(scores + v * LANES) - top;
  exp_of_negatives(weights, count);
  EACH(v) store(scores + v * LANES, weights[v]), sums += weights[v];
  return sums;
}

static TARGET float softmax(float *scores, size_t from, size_t to, size_t span) {
  const size_t first = from / LANES * LANES;
  const size_t end = ROUND_UP(to, LANES);
  for (size_t i = first; i < from; i++) scores[i] = -INFINITY;
  for (size_t i = to; i < end; i++) scores[i] = -INFINITY;
  const float top = largest(scores + first, end - first);
  vec sums = splat(0);
  size_t i = first;
  for (; i + SIDE_BY_SIDE * LANES <= end; i += SIDE_BY_SIDE * LANES) sums = add_weights(sums, scores + i, top, SIDE_BY_SIDE);
  for (; i < end; i += LANES) sums = add_weights(sums, scores + i, top, 1);
  memset(scores, 0, from * sizeof(float));
  memset(scores + to, 0, (span - to) * sizeof(float));
  return lane_sum(sums);
}

static TARGET void exact_product(const double *restrict x, size_t count, const int32_t *restrict w,
                                 size_t stride, size_t columns, double *restrict out) {
  for (size_t first = 0; first < columns; first += EXACT_PANEL) {
    double sums[EXACT_PANEL] = {0};
    for (size_t i = 0; i < count; i++)
      for (size_t c = 0; c < EXACT_PANEL; c++) sums[c] += x[i] * w[i * stride + first + c];
    memcpy(out + first, sums, sizeof sums);
  }
}

static TARGET void short_product(const int16_t *x, size_t pairs, const int16_t *w, size_t columns,
                                 int32_t *out) {
  for (size_t first = 0; first < columns; first += EXACT_PANEL) {
    words sums[EXACT_PANEL / LANES] = {0};
    for (size_t i = 0; i < pairs; i++, w += 2 * EXACT_PANEL) {
      __builtin_prefetch((const void *)((uintptr_t)w + 2048));
      __builtin_prefetch((const void *)((uintptr_t)w + 2112));
      const words pair = splat_word(x + 2 * i);
      UNROLLED for (int v = 0; v < EXACT_PANEL / LANES; v++)
        sums[v] = dot_int16(sums[v], pair, as_words(load(w + 2 * v * LANES)));
    }
    memcpy(out + first, sums, sizeof sums);
  }
}

const Kernels KERNELS = {
    .name = ISA_NAME,
    .lanes = LANES,
    .panel = PANEL,
    .has_halves = HAS_HALVES,
    .has_own_pairs = HAS_OWN_PAIRS,
    .int8_offset = INT8_OFFSET,
    .product = product,
    .to_pairs = to_pairs,
    .finish = finish,
    .round_to_int8 = round_to_int8,
    .round_to_pairs = round_to_pairs,
    .round_to_halves = round_to_halves,
    .elu = elu_each,
    .gelu = gelu_each,
    .exp = exp_each,
    .log = log_each,
    .snake = snake,
    .depthwise = depthwise,
    .to_points = to_points,
    .from_points = from_points,
    .largest = largest,
    .layer_norm = layer_norm,
    .rotate = rotate,
    .softmax = softmax,
    .exact_product = exact_product,
    .short_product = short_product,
};
