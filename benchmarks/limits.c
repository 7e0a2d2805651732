// Prints this machine's limits. First how fast it reads memory, in GB/s: one core along one run of it,
// one core along four runs at once, and two cores along four each. Then, on x86-64, how many billion
// multiply-adds a second one core does with no loads: in float32, and in 16-bit integers.
// model_speed.py builds and runs it.

#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 256 << 20, HUGE_PAGE = 2 << 20, TRIES = 10 };
typedef uint64_t Half __attribute__((vector_size(32)));
typedef struct {
  Half first, second;
} Line;

static volatile uint64_t sink;

static inline void read_runs(const Line *lines, const size_t runs) {
  const size_t length = BYTES / sizeof(Line) / runs - 16;  // so that the runs do not share cache sets
  Half sum = {0};
  for (size_t i = 0; i < length; i++)
    for (size_t run = 0; run < runs; run++) sum += lines[run * length + i].first + lines[run * length + i].second;
  for (int i = 0; i < 4; i++) sink += sum[i];
}

static void *read_one(void *lines) { return read_runs(lines, 1), NULL; }
static void *read_four(void *lines) { return read_runs(lines, 4), NULL; }

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static double best_speed(void *(*reader)(void *), char *memory, int cores) {
  double best = 0;
  for (int try = 0; try < TRIES; try++) {
    const double began = seconds();
    pthread_t other;
    if (cores == 2) pthread_create(&other, NULL, reader, memory + BYTES);
    reader(memory);
    if (cores == 2) pthread_join(other, NULL);
    const double speed = cores * (BYTES / 1e9) / (seconds() - began);
    if (speed > best) best = speed;
  }
  return best;
}

#if defined(__AVX2__)
#if defined(__AVX512BW__)
typedef float Vector __attribute__((vector_size(64)));
#else
typedef float Vector __attribute__((vector_size(32)));
#endif

#define FLOAT_STEP "vfmadd231ps %2, %2, %0"
#if defined(__AVX512VNNI__)
#define INTEGER_STEP "vpdpwssd %2, %2, %0"
#else
#define INTEGER_STEP "vpmaddwd %2, %2, %1\nvpaddd %1, %0, %0"
#endif

enum { SUMS = 12, TURNS = 1 << 21 };

// A lane of a vector does `products` multiply-adds in a step.
#define PRINT_SPEED(step, products)                                               \
  do {                                                                            \
    double best = 1e9;                                                            \
    for (int try = 0; try < TRIES; try++) {                                       \
      Vector sums[SUMS] = {0}, zeros = {0}, spare;                                \
      const double began = seconds();                                             \
      for (int turn = 0; turn < TURNS; turn++)                                    \
        _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++)                   \
          __asm__ volatile(step : "+v"(sums[i]), "=&v"(spare) : "v"(zeros));      \
      const double took = seconds() - began;                                      \
      if (took < best) best = took;                                               \
    }                                                                             \
    printf("%.1f\n", 1e-9 * TURNS * SUMS * products * sizeof(Vector) / 4 / best); \
  } while (0)
#endif

int main(void) {
  char *memory = aligned_alloc(HUGE_PAGE, 2 * BYTES);
  if (!memory) return 1;
#ifdef MADV_HUGEPAGE
  madvise(memory, 2 * BYTES, MADV_HUGEPAGE);
#endif
  memset(memory, 1, 2 * BYTES);
  printf("%.1f %.1f %.1f\n", best_speed(read_one, memory, 1), best_speed(read_four, memory, 1), best_speed(read_four, memory, 2));
#if defined(__AVX2__)
  PRINT_SPEED(FLOAT_STEP, 1);
  PRINT_SPEED(INTEGER_STEP, 2);
#endif
}
