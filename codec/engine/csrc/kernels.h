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
enum { MAX_LANES = 16, MAX_PANEL = 64 };

// INT16 values stay within this, so that the 256 steps of a product cannot overflow 32 bits.
enum { INT16_TOP = 2047 };

typedef enum { FLOAT32, FLOAT16, BFLOAT16, INT8, INT16 } Storage;
typedef enum { NO_ACTIVATION, GELU, ELU } Activation;

// out[row][column] (+)= the sum over steps of a[row][first_step + step] * b[step][column].
// A step is one input in FLOAT32 and FLOAT16, where `a` holds floats. In BFLOAT16 and INT16 it is
// two inputs and in INT8 four, which both `a` and `b` hold in one 32-bit word.
typedef struct {
  Storage storage;
  size_t rows, columns, first_step, steps;  // columns are whole vectors, and one panel at most
  const void *const *a;
  const char *b;
  size_t b_step_bytes;
  float *out;
  size_t out_stride;
  bool accumulate;
  const char *next;  // what the next product will read, to be prefetched at an even pace
  const float *finished;  // where a `Finish` will put `out`, also to be prefetched; may be NULL
  size_t finished_stride;
} Product;

// out[row][column] (+)= activation((sums - offsets) * row_scales * scales + biases)
typedef struct {
  size_t rows, columns;
  const float *sums;  // [rows][MAX_PANEL]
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

typedef struct {
  const char *name;
  size_t lanes, panel;  // the floats in a vector, and the columns in a product
  bool has_halves;      // if not, FLOAT16 is widened when it is packed
  int int8_offset;      // added to activations, where the dot product wants them unsigned

  void (*product)(const Product *);
  void (*finish)(const Finish *);
  float (*round_to_int8)(const float *x, size_t count, void *out);  // returns the scale
  float (*round_to_int16)(const float *x, size_t count, void *out);
  void (*round_to_bfloat16)(const float *x, size_t count, void *out);
  void (*round_to_halves)(const float *x, size_t count, void *out);

  // These may write to the end of their last vector.
  void (*elu)(const float *x, size_t count, float *out);
  void (*gelu)(const float *x, size_t count, float *out);
  void (*exp)(const float *x, size_t count, float *out);
  void (*log)(const float *x, size_t count, float *out);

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

#endif
