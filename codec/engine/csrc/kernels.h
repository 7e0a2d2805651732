// The inner loops: all that is compiled once for each instruction set. The rest of the engine is
// plain C that calls them through this table.

#ifndef TW_KERNELS_H
#define TW_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(x, multiple) (((x) + (multiple) - 1) / (multiple) * (multiple))

// No instruction set has wider vectors or panels. Buffers end in MAX_LANES spare floats, so that
// a kernel may finish its last vector.
enum { MAX_LANES = 16, PANEL_VECTORS = 4, MAX_PANEL = PANEL_VECTORS * MAX_LANES };

// A product takes this many steps at most, so that its weights, and the next that are being fetched,
// stay in the L2 cache.
enum { BLOCK_STEPS = 256, MULTIPLIER_STEPS = 32 };

// A pair is two neighbouring 16-bit integers in one word. A row of activations becomes groups of
// pairs, each after a float that says what its 1 is worth. Rounded, a group's Euclidean length is under
// 2^15, and that of the weights that it meets is under 2^16. So no signal can make a sum overflow 32 bits.
enum { GROUP_LENGTH = 32750, PAIRS_MULTIPLE = MAX_LANES / 2 };

// How one output's weights lie in memory. A step is what one 32-bit word of activations holds.
typedef enum {
  FLOAT32,    // a step is one input, a float
  FLOAT16,    // the same
  BFLOAT16,   // only in programs that earlier releases wrote: it is widened as it is loaded
  INT8,       // a step is four inputs, in 8 bits on both sides
  PAIRS,      // a pair. In a program these weights have 12 bits, and their groups are BLOCK_STEPS
  GROUPED16,  // as BFLOAT16. Each BLOCK_STEPS inputs have a float scale, and then 16-bit integers
  GROUPED8,   // a pair. Each MULTIPLIER_STEPS have a word of two integer multipliers, for the even
  GROUPED4,   //   inputs and the odd. Each half of the words that follow holds 2 or 4 steps' fields
  PAIRS16,    // only in a program: weights of 16 bits, in the groups that it states. It runs as PAIRS
  INT16,      // or, see `has_own_pairs`, as this: a step is one input, a float, and a word holds two steps
} Storage;

static inline size_t tw_column_bytes(Storage storage, size_t steps) {
  switch (storage) {
    case FLOAT16:
    case BFLOAT16:
    case INT16:
    case PAIRS16: return 2 * steps;
    case GROUPED16: return 2 * steps + 4 * ((steps + BLOCK_STEPS - 1) / BLOCK_STEPS);
    case GROUPED8: return 2 * steps + 4 * (steps / MULTIPLIER_STEPS);
    case GROUPED4: return steps + 4 * (steps / MULTIPLIER_STEPS);
    default: return 4 * steps;
  }
}

static inline bool tw_has_multipliers(Storage storage) { return storage == GROUPED8 || storage == GROUPED4; }
static inline bool tw_has_pairs(Storage storage) { return storage == PAIRS || tw_has_multipliers(storage); }

typedef enum { NO_ACTIVATION, GELU, ELU } Activation;

// out[row][column] (+)= the sum over steps of a[row][first_step + step] * b[step][column].
// `b` is a strip for each vector of columns: their first words, then their second, and so on. In
// FLOAT16 those are half words. With pairs, `first_step` counts the groups' scales too.
typedef struct {
  Storage storage;
  size_t rows, columns, first_step, steps;  // columns are whole vectors, and one panel at most
  const void *const *a;
  const char *b;
  size_t vector_stride;  // in bytes, from one strip to the next
  float *out;
  size_t out_stride;
  bool accumulate;
  size_t group_steps;  // of pairs
  const char *next;  // the next product's `b`, to be prefetched at an even pace
  size_t next_stride;
  const float *finished;  // where a `Finish` will put `out`, also to be prefetched; may be NULL
  size_t finished_stride;
  bool halves_are_free;  // see tw_halves_are_free
} Product;

// out[row][column] (+)= activation((sums - offsets) * row_scales * scales + biases)
typedef struct {
  size_t rows, columns;
  const float *sums;  // [rows][panel]
  const float *offsets, *scales, *biases;
  const float *row_scales;  // may be NULL
  Activation activation;
  float *out;
  size_t out_stride;
  bool accumulate;
} Finish;

// Winograd's F(4, 3) gives four outputs of a three-tap convolution from six products, not twelve.
// With two taps the last of them is zero, which leaves five in place of eight.
enum { WINOGRAD_OUTPUTS = 4, WINOGRAD_POINTS = 6 };

// Either side of those products, for one run of four outputs. Tokens are whole vectors wide.
typedef struct {
  size_t taps, width;
  float *tokens, *points;
  size_t token_stride, point_stride;
} Transform;

// A convolution of each channel by itself.
typedef struct {
  size_t width, taps, dilation;
  const float *weights, *biases;  // the first is [taps][width]
} Depthwise;

typedef struct {
  const char *name;
  size_t lanes, panel;  // the floats in a vector, and the columns in a product
  bool has_halves;
  bool has_own_pairs;   // they hold only 12 bits, so PAIRS16 runs as INT16
  int int8_offset;      // added to activations, where the dot product wants them unsigned

  void (*product)(const Product *);
  void (*to_pairs)(void *integers, size_t words);  // in place, in whole vectors: see products_template.h
  void (*finish)(const Finish *);
  float (*round_to_int8)(const float *x, size_t count, void *out);  // returns the scale
  // In groups of `group` inputs. The last is padded with zeros to a whole PAIRS_MULTIPLE.
  void (*round_to_pairs)(const float *x, size_t count, size_t group, float *out);
  void (*round_to_halves)(const float *x, size_t count, void *out);

  // These may write to the end of their last vector.
  void (*elu)(const float *x, size_t count, float *out);
  void (*gelu)(const float *x, size_t count, float *out);
  void (*exp)(const float *x, size_t count, float *out);
  void (*log)(const float *x, size_t count, float *out);

  // x + gains * sin(pi * half_turns * x)^2, with those two for each channel.
  void (*snake)(const float *x, size_t tokens, size_t width, const float *half_turns, const float *gains, float *out);
  void (*depthwise)(const Depthwise *, const float *x, size_t tokens, float *out);  // `x` starts with the history

  void (*to_points)(const Transform *);  // from its `taps` + 3 inputs
  void (*from_points)(const Transform *, const float *biases, Activation, bool accumulate);

  float (*largest)(const float *x, size_t count);
  void (*layer_norm)(const float *x, size_t width, const float *gain, const float *bias, float *out);
  void (*rotate)(float *x, const float *turns, size_t width);
  // Turns scores[from..to) into weights and the rest of [0..span) into zeros. Returns their sum.
  float (*softmax)(float *scores, size_t from, size_t to, size_t span);

  // out[column] = the sum of x[i] * w[i * stride + column], for columns in whole EXACT_PANELs.
  // All are integers whose sums stay under 2^53, so no order of summation can change the result.
  void (*exact_product)(const double *x, size_t count, const int32_t *w, size_t stride,
                        size_t columns, double *out);
  // The same for panels of [pairs][EXACT_PANEL][2], several times faster. Its sums wrap around.
  void (*short_product)(const int16_t *x, size_t pairs, const int16_t *w, size_t columns, int32_t *out);
} Kernels;

enum { EXACT_PANEL = 32 };

// NULL if this build or this CPU lacks that instruction set. With no name, the fastest.
const Kernels *tw_find_kernels(const char *isa);

// Whether this CPU widens float16 in units that its multiplications do not need, as AMD's do.
bool tw_halves_are_free(void);

#endif
