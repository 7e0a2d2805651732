#define _DEFAULT_SOURCE  // for madvise

#include "loader.h"

#include <stdlib.h>
#include <string.h>

#if defined(__linux__)
#include <sys/mman.h>
#endif

enum { VERSION = 2, HEADER_BYTES = 12, TENSOR_ALIGNMENT = 16, CACHE_LINE = 64 };
enum { ISA_BYTES = 16 };  // in a packed program, the name of its instruction set follows the words
enum { HUGE_PAGE = 2 << 20 };

#ifndef LARGEST_CHUNK  // with 0, each block is an allocation of its own, which ASan can guard
#define LARGEST_CHUNK (32 << 20)
#endif

struct Chunk {
  Chunk *previous;
  char *start;
  size_t used, room;
};

static uint32_t word_at(const uint8_t *bytes) {
  uint32_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

Loader tw_open_program(const void *program, size_t bytes, const char magic[4], const char *isa) {
  const uint8_t *start = program;
  Loader loader = {.kernels = tw_find_kernels(isa), .halves_are_free = tw_halves_are_free()};
  if (!loader.kernels) loader.status = TW_NO_SUCH_ISA;
  if (!tw_require(&loader, start && bytes >= HEADER_BYTES)) return loader;
  const size_t words = word_at(start + 8);
  const bool ours = !memcmp(start, magic, 4) && word_at(start + 4) == VERSION;
  if (!tw_require(&loader, ours && words <= (bytes - HEADER_BYTES) / 4)) return loader;
  loader.words = start + HEADER_BYTES;
  loader.words_left = words;
  loader.tensors = loader.words + 4 * words;
  loader.tensor_bytes = bytes - HEADER_BYTES - 4 * words;
  return loader;
}

static size_t constants_offset(size_t words) { return ROUND_UP(HEADER_BYTES + 4 * words + ISA_BYTES, CACHE_LINE); }

Loader tw_open_packed(const void *packed, size_t bytes, const char *isa) {
  Loader loader = tw_open_program(packed, bytes, "TWEK", isa);
  const size_t offset = constants_offset(loader.words_left);
  if (!tw_require(&loader, offset <= bytes && (uintptr_t)packed % CACHE_LINE == 0)) return loader;
  tw_require(&loader, !strncmp((const char *)loader.tensors, loader.kernels->name, ISA_BYTES));
  loader.is_packed = true;
  loader.tensors = (const uint8_t *)packed + offset;
  loader.tensor_bytes = bytes - offset;
  return loader;
}

size_t tw_write_packed(const Kernels *kernels, const uint8_t *words, size_t count, const Memory *memory, uint8_t *out) {
  size_t bytes = constants_offset(count);
  for (const Chunk *chunk = memory->constants; chunk; chunk = chunk->previous) bytes += chunk->used;
  if (!out) return bytes;
  memset(out, 0, constants_offset(count));
  memcpy(out, "TWEK", 4);
  memcpy(out + 4, (uint32_t[]){VERSION, count}, 8);
  memcpy(out + HEADER_BYTES, words, 4 * count);
  memcpy(out + HEADER_BYTES + 4 * count, kernels->name, strlen(kernels->name));
  uint8_t *end = out + bytes;
  for (const Chunk *chunk = memory->constants; chunk; chunk = chunk->previous)
    memcpy(end -= chunk->used, chunk->start, chunk->used);
  return bytes;
}

bool tw_close_program(Loader *loader, tw_status *status) {
  const bool all_read = loader->words_left == 0 && (!loader->is_packed || loader->tensor_bytes == 0);
  if (!tw_require(loader, all_read)) tw_free_memory(loader->memory);
  if (status) *status = loader->status;
  return loader->status == TW_OK;
}

bool tw_require(Loader *loader, bool condition) {
  if (!condition && loader->status == TW_OK) loader->status = TW_BAD_PROGRAM;
  return loader->status == TW_OK;
}

size_t tw_read_word(Loader *loader, size_t low, size_t high) {
  if (!tw_require(loader, loader->words_left > 0)) return low;
  const size_t word = word_at(loader->words);
  loader->words += 4;
  loader->words_left--;
  return tw_require(loader, low <= word && word <= high) ? word : low;
}

const uint8_t *tw_read_tensor(Loader *loader, uint64_t bytes) {
  if (loader->is_packed) {
    tw_read_word(loader, 0, UINT32_MAX);
    return NULL;
  }
  const size_t size = loader->tensor_bytes;
  const size_t offset = TENSOR_ALIGNMENT * tw_read_word(loader, 0, size / TENSOR_ALIGNMENT);
  return tw_require(loader, bytes <= size - offset) ? loader->tensors + offset : NULL;
}

const void *tw_read_array(Loader *loader, uint64_t count) {
  const uint8_t *stored = tw_read_tensor(loader, 4 * count);
  void *array = tw_constant(loader, 4 * (count + MAX_PANEL));
  return array && stored ? memcpy(array, stored, 4 * count) : array;
}

static char *aligned(void *pointer, size_t alignment) {
  return (char *)pointer + (alignment - (uintptr_t)pointer % alignment) % alignment;
}

// A live frame reads each weight and each cached key once, so small pages would miss the TLB.
static void prefer_huge_pages(void *start, size_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (bytes >= 2 * HUGE_PAGE) {
    char *first = aligned(start, HUGE_PAGE);
    madvise(first, ((char *)start + bytes - first) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  }
#else
  (void)start, (void)bytes;
#endif
}

static void *allocate_zeros(uint64_t bytes) {
  void *block = bytes < SIZE_MAX / 2 ? calloc(bytes, 1) : NULL;
  if (block) prefer_huge_pages(block, bytes);
  return block;
}

// From the last chunk of a list, or else from a new one that has at least `room`.
static void *take(Loader *loader, Chunk **list, uint64_t bytes, uint64_t room) {
  if (loader->status != TW_OK) return NULL;
  bytes = ROUND_UP(bytes, CACHE_LINE);
  Chunk *chunk = *list;
  if (!chunk || chunk->room - chunk->used < bytes) {
    room = MAX(bytes, MIN(room, LARGEST_CHUNK));
    chunk = allocate_zeros(sizeof(Chunk) + CACHE_LINE + room);
    if (!chunk) {
      loader->status = TW_NO_MEMORY;
      return NULL;
    }
    *chunk = (Chunk){*list, aligned(chunk + 1, CACHE_LINE), 0, room};
    *list = chunk;
  }
  chunk->used += bytes;
  return chunk->start + chunk->used - bytes;
}

void *tw_allocate(Loader *loader, uint64_t bytes) {
  return take(loader, &loader->memory.structures, bytes, 0);
}

void *tw_constant(Loader *loader, uint64_t bytes) {
  if (!loader->is_packed) return take(loader, &loader->memory.constants, bytes, loader->tensor_bytes);
  bytes = ROUND_UP(bytes, CACHE_LINE);
  if (!tw_require(loader, bytes <= loader->tensor_bytes)) return NULL;
  loader->tensors += bytes;
  loader->tensor_bytes -= bytes;
  return (void *)(loader->tensors - bytes);
}

static void free_chunks(Chunk *last) {
  while (last) {
    Chunk *previous = last->previous;
    free(last);
    last = previous;
  }
}

void tw_free_memory(Memory memory) {
  free_chunks(memory.structures);
  free_chunks(memory.constants);
}

void *tw_allocate_alone(uint64_t bytes, void **raw) {
  *raw = allocate_zeros(bytes + CACHE_LINE);
  if (!*raw) return NULL;
  volatile char *block = aligned(*raw, CACHE_LINE);
  for (size_t at = 0; at < bytes; at += 4096) block[at] = 0;  // now, and not in a live frame
  return (char *)block;
}
