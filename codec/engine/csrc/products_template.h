// The matrix product, for every storage, on whichever vectors kernels_template.h was given.
//
// A product is cut into tiles: a few rows by a few vectors of columns, whose sums stay in registers.
// An instruction set may define any of these, where it has a faster way than the one below:
//
//   add_product                     a float multiply-add that leaves its sum in the same register
//   READS_ONE_LANE, in_first_lane   for storages whose multiply-add needs `a` in one lane only
//   HAS_OWN_PAIRS                   with the four operations on pairs
//   MOST_WORDS_IN_TURN              how far a tile's loop is unrolled

enum { PANEL = LANES * PANEL_VECTORS };

// A tile of so few rows has too few sums to hide a multiply-add's latency, so it takes a whole panel's
// width. GROUPED4 cannot, since unpacking its fields takes the spare registers.
enum { FEW_ROWS = LANES * TILE_VECTORS < PANEL ? 2 : TILE_ROWS };

// With more rows than this, widening a block of weights once is cheaper than widening it in each tile.
enum { MOST_ROWS_ON_NARROW_WEIGHTS = 3 * TILE_ROWS };

#ifndef MOST_WORDS_IN_TURN
#define MOST_WORDS_IN_TURN 4
#endif

#ifndef add_product
#define add_product(sums, a, b) vfma(a, b, sums)
#endif

typedef int32_t signed_words __attribute__((vector_size(4 * LANES)));

// An instruction set may hold pairs in a form of its own, if it multiplies that faster.
#ifndef HAS_OWN_PAIRS
#define HAS_OWN_PAIRS 0
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(4 * LANES)));

#define pairs_of(integers) (integers)
#define dot_pairs dot_int16
#define pair_sums_to_float signed_to_float

// Field number `field`, of `bits` bits, in each half of each word, times its multiplier.
INLINE words multiplied_fields(words packed, words multipliers, const int bits, const int field) {
  const shorts at_top = (shorts)((unsigned_shorts)packed << (16 - bits * (field + 1)));
  return (words)((unsigned_shorts)(at_top >> (16 - bits)) * (unsigned_shorts)multipliers);
}
#endif

// How many steps take their weights from one vector in memory.
INLINE int steps_in_word(const Storage storage) {
  return storage == GROUPED4 ? 4 : storage == GROUPED8 || storage == INT16 ? 2 : 1;
}

INLINE size_t vector_bytes(const Storage storage) { return LANES * (storage == FLOAT16 ? 2 : 4); }

// One vector of the weights of step `part` of those at `from`, ready to be multiplied.
INLINE words widened(const Storage storage, const char *from, const char *multipliers, const int part) {
  if (storage == FLOAT16) return as_words(load_halves(from));
  const words packed = as_words(load(from));
  if (storage == INT16) return as_words(signed_to_float((words)((signed_words)(packed << (part ? 0 : 16)) >> 16)));
  if (!tw_has_multipliers(storage)) return packed;
  return multiplied_fields(packed, as_words(load(multipliers)), 16 / steps_in_word(storage), part);
}

INLINE words activations(const Storage storage, const char *from) {
#ifdef READS_ONE_LANE
  if (READS_ONE_LANE(storage)) return in_first_lane(from);
#endif
  (void)storage;
  return splat_word(from);
}

// Only one of its two arrays is in use, and that one stays in registers.
typedef struct {
  vec floats[TILE_ROWS][PANEL_VECTORS];
  words integers[TILE_ROWS][PANEL_VECTORS];  // for INT8 and pairs
} Sums;

INLINE void multiply_add(Sums *sums, const int r, const int v, const Storage storage, words a, words b) {
  if (storage == INT8) sums->integers[r][v] = dot_int8(sums->integers[r][v], a, b);
  else if (tw_has_pairs(storage)) sums->integers[r][v] = dot_pairs(sums->integers[r][v], a, b);
  else sums->floats[r][v] = add_product(sums->floats[r][v], as_floats(a), as_floats(b));
}

// Adds the steps whose weights are one word of each column. `at` is the first's place in each row of `a`.
INLINE void add_word(Sums *sums, const char *const *a, size_t at, const char *b, const char *multipliers,
                     size_t vector_stride, const Storage storage, const int rows, const int vectors) {
  UNROLLED for (int part = 0; part < steps_in_word(storage); part++, at += 4) {
    if (rows <= 2) {  // hold whichever side takes fewer registers
      const words x[2] = {activations(storage, a[0] + at), activations(storage, a[rows - 1] + at)};
      UNROLLED for (int v = 0; v < vectors; v++) {
        const words weights = widened(storage, b + v * vector_stride, multipliers + v * vector_stride, part);
        UNROLLED for (int r = 0; r < rows; r++) multiply_add(sums, r, v, storage, x[r], weights);
      }
      continue;
    }
    words weights[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
      weights[v] = widened(storage, b + v * vector_stride, multipliers + v * vector_stride, part);
    UNROLLED for (int r = 0; r < rows; r++) {
      const words x = activations(storage, a[r] + at);
      UNROLLED for (int v = 0; v < vectors; v++) multiply_add(sums, r, v, storage, x, weights[v]);
    }
  }
}

// With one lane, a column's weights lie in a row, and compilers turn this loop into their CPU's dot products.
INLINE void add_plain_pairs(Sums *sums, const char *const *a, size_t at, const char *b, size_t vector_stride,
                            size_t steps, const int rows, const int vectors) {
  typedef int16_t __attribute__((may_alias)) Short;
  for (size_t i = 0; i < 2 * steps; i++)
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vectors; v++)
        sums->integers[r][v] += (uint32_t)(((const Short *)(a[r] + at))[i] * ((const Short *)(b + v * vector_stride))[i]);
}

// A tile's loop takes a cache line of each vector's weights in a turn, and prefetches another.
INLINE int words_in_turn(const Storage storage) { return MIN(64 / vector_bytes(storage), MOST_WORDS_IN_TURN); }
INLINE int steps_in_turn(const Storage storage) { return words_in_turn(storage) * steps_in_word(storage); }

// A part of a product.
typedef struct {
  size_t first_row, vectors;
  const char *b;
  size_t vector_stride;
  float *out;          // for the product's first row
  uintptr_t ahead;     // where it starts to prefetch, for its first vector
  size_t pace;         // how far that moves on with each turn
} Tile;

INLINE float *sums_of(const Product *p, const Tile *t) { return t->out + t->first_row * p->out_stride; }

// Floats go on from what `out` holds, so that their sum does not depend on where it was cut.
INLINE void start_sums(Sums *sums, const Product *p, const Tile *t, const Storage storage, const int rows, const int vectors) {
  const bool goes_on = p->accumulate && storage != INT8 && !tw_has_pairs(storage);
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums->integers[r][v] = (words){0};
      sums->floats[r][v] = goes_on ? load(sums_of(p, t) + r * p->out_stride + v * LANES) : splat(0);
    }
  }
}

// Integer sums are added to what `out` holds if `adds` is set. Those of pairs take the scale at
// `scale_at` in each row of `a`.
INLINE void store_sums(const Sums *sums, const char *const *a, size_t scale_at, float *out, size_t out_stride,
                       const bool adds, const Storage storage, const int rows, const int vectors) {
  UNROLLED for (int r = 0; r < rows; r++, out += out_stride) {
    const vec scale = tw_has_pairs(storage) ? as_floats(splat_word(a[r] + scale_at)) : splat(1);
    UNROLLED for (int v = 0; v < vectors; v++) {
      float *to = out + v * LANES;
      const words integers = sums->integers[r][v];
      const vec sum = storage == INT8 ? signed_to_float(integers) : pair_sums_to_float(integers);
      if (storage != INT8 && !tw_has_pairs(storage)) store(to, sums->floats[r][v]);
      else store(to, adds ? vfma(sum, scale, load(to)) : sum * scale);
    }
  }
}

// Some rows of a product, with all their sums in registers. The last three arguments are constants
// at each call, so the compiler makes one unrolled loop for each shape.
#ifdef __OPTIMIZE__
INLINE
#else
static TARGET  // one for all shapes, or a build with sanitizers would take minutes
#endif
void tile(const Product *p, const Tile *t, const Storage storage, const int rows, const int vectors) {
  const char *a[TILE_ROWS];
  UNROLLED for (int r = 0; r < rows; r++) a[r] = (const char *)p->a[t->first_row + r] + 4 * p->first_step;
  const size_t vector_stride = t->vector_stride, next_stride = p->next_stride, pace = t->pace;
  const size_t word_step = 4 * steps_in_word(storage);
  const char *b = t->b, *multipliers = b;
  uintptr_t ahead = t->ahead;
  size_t at = 0, left = p->steps;
  do {  // only PAIRS have more than one group in a product
    Sums sums;
    start_sums(&sums, p, t, storage, rows, vectors);
    __asm__("" ::: "memory");  // or GCC keeps the addresses above for the end, and spills those of the loop

    const size_t steps = storage == PAIRS ? MIN(left, p->group_steps) : left, scale_at = at;
    if (tw_has_pairs(storage)) at += 4;
    const size_t last = at + 4 * steps, odd_steps = tw_has_pairs(storage) ? 0 : steps % steps_in_turn(storage);
    for (; __builtin_expect(at < 4 * odd_steps, 0); at += word_step, b += vector_bytes(storage))
      add_word(&sums, a, at, b, b, vector_stride, storage, rows, vectors);
    if (LANES == 1 && storage == PAIRS) {
      add_plain_pairs(&sums, a, at, b, vector_stride, steps, rows, vectors);
      at = last, b += 4 * steps;
    }
    while (at < last) {
      if (tw_has_multipliers(storage)) multipliers = b, b += vector_bytes(storage);
      for (const size_t end = tw_has_multipliers(storage) ? at + 4 * MULTIPLIER_STEPS : last; at < end; ahead += pace) {
        UNROLLED for (int v = 0; v < vectors; v++) __builtin_prefetch((const void *)(ahead + v * next_stride), 0, 2);
        UNROLLED for (int word = 0; word < words_in_turn(storage); word++, at += word_step, b += vector_bytes(storage))
          add_word(&sums, a, at, b, multipliers, vector_stride, storage, rows, vectors);
      }
    }
    if (p->accumulate || scale_at) store_sums(&sums, a, scale_at, sums_of(p, t), p->out_stride, true, storage, rows, vectors);
    else store_sums(&sums, a, scale_at, sums_of(p, t), p->out_stride, false, storage, rows, vectors);
    left -= steps;
  } while (storage == PAIRS && left);
}

// A function for each shape. Narrow integers come in whole panels, which saves compiling the narrower ones.
#define WIDEST(storage, rows) ((rows) <= FEW_ROWS && storage != GROUPED4 ? (int)PANEL_VECTORS : (int)TILE_VECTORS)
#define IS_USED(storage, rows, vectors)                                              \
  (rows <= TILE_ROWS && (storage >= GROUPED8 ? vectors == WIDEST(storage, rows) : vectors <= WIDEST(storage, rows)) && \
   (storage != FLOAT16 || HAS_HALVES) && (storage != INT16 || HAS_OWN_PAIRS) && (storage <= PAIRS || LANES > 1))
#define EACH_WIDTH(DO, storage, rows) DO(storage, rows, 1) DO(storage, rows, 2) DO(storage, rows, 3) DO(storage, rows, 4)
#define EACH_SHAPE(DO, storage)                                                          \
  EACH_WIDTH(DO, storage, 1) EACH_WIDTH(DO, storage, 2) EACH_WIDTH(DO, storage, 3)       \
  EACH_WIDTH(DO, storage, 4) EACH_WIDTH(DO, storage, 5) EACH_WIDTH(DO, storage, 6)
#define EACH_TILE(DO)                                                                          \
  EACH_SHAPE(DO, FLOAT32) EACH_SHAPE(DO, FLOAT16) EACH_SHAPE(DO, INT8) EACH_SHAPE(DO, PAIRS)   \
  EACH_SHAPE(DO, GROUPED8) EACH_SHAPE(DO, GROUPED4) EACH_SHAPE(DO, INT16)

#define DEFINE_TILE(storage, rows, vectors)                                                    \
  static TARGET void tile_##storage##_##rows##x##vectors(const Product *p, const Tile *t) {    \
    if (IS_USED(storage, rows, vectors)) tile(p, t, storage, MIN(rows, TILE_ROWS), vectors);   \
  }
#define LIST_TILE(storage, rows, vectors) [storage][rows - 1][vectors - 1] = tile_##storage##_##rows##x##vectors,

EACH_TILE(DEFINE_TILE)
static void (*const TILES[][6][PANEL_VECTORS])(const Product *, const Tile *) = {EACH_TILE(LIST_TILE)};

// Two choices that gain on a Zen 5 and lose on a Zen 3: to prefetch where results will go, and to leave
// one tile of float32, which outruns memory, to the CPU's own prefetcher.
enum { IS_AVX512 = LANES == 16 };

// All the rows of `t`'s vectors. The tiles share out the prefetching of `ahead_bytes` for each vector,
// so that memory is read while they all compute.
INLINE void run_tiles(const Product *p, Storage storage, Tile *t, uint32_t ahead_bytes) {
  const uint32_t rows = p->rows, tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
  const uint32_t turns = MAX((uint32_t)p->steps / steps_in_turn(storage), 1);
  const uint32_t fewest_rows = rows / tiles, taller_tiles = rows % tiles, tile_bytes = ahead_bytes / tiles;
  const bool outruns_memory = IS_AVX512 && tiles == 1 && storage == FLOAT32;
  t->pace = outruns_memory ? 0 : (tile_bytes + turns - 1) / turns;
  for (size_t i = 0; i < tiles; i++, t->ahead += tile_bytes) {
    const size_t tile_rows = fewest_rows + (i < taller_tiles);
    for (size_t r = t->first_row; IS_AVX512 && p->finished && r < t->first_row + tile_rows; r++)
      for (size_t c = 0; c < t->vectors * LANES; c += MAX_LANES)
        __builtin_prefetch(p->finished + r * p->finished_stride + (t->out - p->out) + c, 1, 2);
    TILES[storage][tile_rows - 1][t->vectors - 1](p, t);
    t->first_row += tile_rows;
  }
}

// Writes one vector's weights for each step, as floats or pairs.
INLINE void widen_strip(const Storage storage, const char *b, size_t steps, float *to) {
  const char *multipliers = b;
  for (size_t step = 0; step < steps; step += steps_in_word(storage), b += vector_bytes(storage)) {
    if (tw_has_multipliers(storage) && step % MULTIPLIER_STEPS == 0) multipliers = b, b += vector_bytes(storage);
    UNROLLED for (int part = 0; part < steps_in_word(storage); part++, to += LANES)
      store(to, as_floats(widened(storage, b, multipliers, part)));
  }
}

// It gives the same bits as the tiles of narrow weights, so a stream's results do not depend on its batch.
static TARGET __attribute__((noinline)) void widen_and_run_tiles(const Product *p, Tile *t, uint32_t ahead_bytes) {
  _Alignas(64) float strips[TILE_VECTORS][BLOCK_STEPS * LANES + MAX_LANES];
  for (size_t v = 0; v < TILE_VECTORS; v++) {
    const char *b = t->b + v * t->vector_stride;
    if (p->storage == FLOAT16) widen_strip(FLOAT16, b, p->steps, strips[v]);
    else if (HAS_OWN_PAIRS && p->storage == INT16) widen_strip(INT16, b, p->steps, strips[v]);
    else if (p->storage == GROUPED8) widen_strip(GROUPED8, b, p->steps, strips[v]);
    else widen_strip(GROUPED4, b, p->steps, strips[v]);
  }
  t->b = (const char *)strips;
  t->vector_stride = sizeof *strips;
  run_tiles(p, tw_has_pairs(p->storage) ? PAIRS : FLOAT32, t, ahead_bytes);
}

static TARGET void product(const Product *p) {
  const Storage storage = p->storage;
  const size_t vectors = p->columns / LANES, widest = WIDEST(storage, p->rows);
  const size_t ahead_bytes = LANES * tw_column_bytes(storage, p->steps);
  const bool widens = (storage == FLOAT16 ? !p->halves_are_free : storage >= GROUPED8) && p->rows > MOST_ROWS_ON_NARROW_WEIGHTS;
  for (size_t v = 0; v < vectors; v += widest) {
    Tile t = {.vectors = MIN(vectors - v, widest), .b = p->b + v * p->vector_stride, .vector_stride = p->vector_stride};
    t.out = p->out + v * LANES;
    t.ahead = (uintptr_t)p->next + v * p->next_stride;
    if (widens && t.vectors == TILE_VECTORS) widen_and_run_tiles(p, &t, ahead_bytes);
    else run_tiles(p, storage, &t, ahead_bytes);
  }
}

static TARGET void to_pairs(void *integers, size_t count) {
  for (float *x = integers, *end = x + count; x < end; x += LANES) store(x, as_floats(pairs_of(as_words(load(x)))));
}
