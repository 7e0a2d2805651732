// Reads a program: a magic number, a version, a count of words, those words, and then the tensors
// that they point to. All is little-endian. codec/engine/program.py writes it.
//
// A packed program has the same words. In place of the tensors it has the constants that a loader
// made of them for one instruction set, one after another, so the engine can run from it in place.
//
// After a failure every read returns a harmless value, so callers check `status` only before they
// use a pointer, and at the end.

#ifndef TW_LOADER_H
#define TW_LOADER_H

#include "kernels.h"
#include "tonewire.h"

typedef struct Chunk Chunk;

// All that a loader has allocated.
typedef struct {
  Chunk *structures;  // from tw_allocate
  Chunk *constants;   // from tw_constant, unless the program was packed
} Memory;

typedef struct {
  const Kernels *kernels;
  bool halves_are_free;
  const uint8_t *words, *tensors;
  size_t words_left, tensor_bytes;
  bool is_packed;  // then `tensors` are the constants that are still to come
  Memory memory;
  tw_status status;
} Loader;

Loader tw_open_program(const void *program, size_t bytes, const char magic[4], const char *isa);
Loader tw_open_packed(const void *packed, size_t bytes, const char *isa);

// Writes the packed program whose words and constants these are, unless `out` is NULL. Returns its size.
size_t tw_write_packed(const Kernels *kernels, const uint8_t *words, size_t count, const Memory *memory, uint8_t *out);

// Ends the reading. On failure this frees the loader's memory, and returns false.
bool tw_close_program(Loader *loader, tw_status *status);

// Fails the loader unless `condition` holds. Returns whether all is still well.
bool tw_require(Loader *loader, bool condition);

// The next word, which must be from `low` to `high`.
size_t tw_read_word(Loader *loader, size_t low, size_t high);

// The tensor that the next word points to, in the program itself and perhaps unaligned.
// NULL if the program is packed.
const uint8_t *tw_read_tensor(Loader *loader, uint64_t bytes);

// A constant with such a tensor of 32-bit values, and MAX_PANEL zeros after it.
const void *tw_read_array(Loader *loader, uint64_t count);

// Zeroed and aligned.
void *tw_allocate(Loader *loader, uint64_t bytes);
void tw_free_memory(Memory memory);

// Room for what is made from tensors, which must hold no pointers. If tw_read_tensor gave the tensors,
// it is zeroed, for the caller to fill. In a packed program it is full already, and may be read-only.
// Successive constants lie side by side, so prefetching runs on into the next.
void *tw_constant(Loader *loader, uint64_t bytes);

// A zeroed block that starts on a cache line, with its pages mapped. Release it with free(*raw).
void *tw_allocate_alone(uint64_t bytes, void **raw);

#endif
