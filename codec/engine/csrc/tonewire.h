// Tonewire's engine: a batch of streams from samples to codes, or back, in one call.
//
// A model is made from a program, which `tonewire export engine` writes. It is immutable, so any
// threads may share it. Use each stream and each scratch from one thread at a time. The engine has
// no globals, starts no threads, and allocates only in the functions that end in `_new`.

#ifndef TONEWIRE_H
#define TONEWIRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32)
#define TW_API __attribute__((dllexport))
#else
#define TW_API __attribute__((visibility("default")))
#endif

typedef enum { TW_OK, TW_BAD_PROGRAM, TW_NO_MEMORY, TW_NO_SUCH_ISA, TW_BAD_ARGUMENT } tw_status;
typedef enum { TW_ENCODE, TW_DECODE } tw_direction;

typedef struct tw_model tw_model;
typedef struct tw_stream tw_stream;
typedef struct tw_scratch tw_scratch;

typedef struct {
  int32_t sample_rate, channels;
  int32_t frame_samples;  // of each channel
  int32_t delay_samples;  // decoded audio lags by this many: drop them at a stream's start
  int32_t codebooks, codebook_size;
  int32_t latent_width;   // of the encoder's output
  int32_t step_values;  // what tw_decode_steps writes for a frame
  int32_t synthesizes;  // 0 if the program has no vocoder, and so cannot decode to samples
  int32_t decoder_width;  // of the latent that the decoder takes, after the quantizer
  int32_t lookahead_samples;  // 0 for a causal model; see tw_stream_end
} tw_info;

// The name of the instruction set that `isa` selects on this CPU, or NULL if it has none such.
// `isa` is "generic", "avx2", "avx512", "neon", "neondot" or "wasm", or NULL for the fastest.
TW_API const char *tw_isa(const char *isa);

// Checks a program and packs its weights for the CPU. The program may be freed afterwards.
// On failure it returns NULL, with the cause in `status` unless that is NULL.
TW_API tw_model *tw_model_new(const void *program, size_t bytes, const char *isa,
                               tw_status *status);
TW_API void tw_model_free(tw_model *model);
TW_API const tw_info *tw_model_info(const tw_model *model);

// To start at once, store a model as it lies in memory, and map that file the next time.
// tw_model_pack writes it to `packed`, unless that is NULL, and returns its size: 0 for a model that
// was itself made from packed bytes. They suit only the same engine and instruction set.
TW_API size_t tw_model_pack(const tw_model *model, void *packed);

// Checks every size in `packed`, but neither reads nor copies the weights. So `packed` must outlast
// the model. It must start on a multiple of 64 bytes, and may be read-only.
TW_API tw_model *tw_packed_model_new(const void *packed, size_t bytes, const char *isa,
                                      tw_status *status);

// One stream's KV caches and convolution histories. NULL if the program lacks that direction, or
// if there is no memory. Free it before its model.
TW_API tw_stream *tw_stream_new(const tw_model *model, tw_direction direction);
TW_API void tw_stream_free(tw_stream *stream);

// A new stream at the same place as `stream`, which goes its own way from there. NULL if there is
// no memory.
TW_API tw_stream *tw_stream_copy(const tw_stream *stream);

// Takes a stream back to its start, as if it were new.
TW_API void tw_stream_reset(tw_stream *stream);

// Sets the number of the stream's next frame, and leaves its caches as they are.
TW_API void tw_stream_seek(tw_stream *stream, uint64_t frame);

// A model that looks ahead runs late, by `lookahead_samples`, or in whole frames by LATE of them.
//   To encode: put LATE * frame_samples - lookahead_samples zeros before the audio, and drop the
//   first LATE frames of codes. To decode: drop the first `lookahead_samples`.
// Call this with the stream's length, before it is moved past that, and then move it LATE frames
// further, with any input. That brings out its end, as decoding or encoding it in one piece gives it.
TW_API void tw_stream_end(tw_stream *stream, uint64_t frames);

// Working memory for calls in which `count * frames` is at most `max_frames`.
// `threads` is 1, unless others will join those calls through tw_help.
TW_API tw_scratch *tw_scratch_new(const tw_model *model, int max_frames, int threads);
TW_API void tw_scratch_free(tw_scratch *scratch);

// Moves `count` streams on by `frames` each.
//   audio   [count][frames * frame_samples][channels], in [-1, 1]
//   codes   [count][frames][codebooks]
//   latent  [count][frames][latent_width]: the encoder's output before the quantizer, or NULL
TW_API tw_status tw_encode(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                            const float *audio, int codebooks, int32_t *codes, float *latent);

// The reverse. A code of -1 was not sent. `trust`, shaped as `codes`, scales each code's vector,
// which suits guesses at lost frames; NULL means ones.
TW_API tw_status tw_decode(tw_scratch *scratch, tw_stream *const *streams, int count, int frames,
                            const int32_t *codes, int codebooks, const float *trust, float *audio);

// tw_decode without the vocoder: `steps` is [count][frames][step_values]. For a spectral model
// they are log magnitudes, and for any other the samples.
TW_API tw_status tw_decode_steps(tw_scratch *scratch, tw_stream *const *streams, int count,
                                  int frames, const int32_t *codes, int codebooks,
                                  const float *trust, float *steps);

// Decodes `latent`, [count][frames][decoder_width], in place of the vectors that codes stand for.
// `out` is as tw_decode's `audio` if `to_samples` is set, and else as tw_decode_steps's `steps`.
TW_API tw_status tw_decode_latent(tw_scratch *scratch, tw_stream *const *streams, int count,
                                   int frames, const float *latent, int to_samples, float *out);

// At a decoding stream's end, writes the [delay_samples][channels] that it still holds back.
TW_API tw_status tw_tail(const tw_stream *stream, float *audio);

// To spread calls over cores: tw_invite(scratch, 1), and have your own threads, numbered from 1, call
// tw_help. They take shares of the calls on that scratch, and poll for more, until tw_invite(scratch, 0).
// Any thread may call that at any time. tw_help returns at once if its number is helping already.
TW_API void tw_invite(tw_scratch *scratch, int open);
TW_API void tw_help(tw_scratch *scratch, int thread);

// The prior, in the exact integer arithmetic of docs/prior.md. It has a program of its own.
// Its `codes` are [frames][codebooks], with -1 for one that was not sent.

typedef struct tw_prior tw_prior;
typedef struct tw_prior_state tw_prior_state;

TW_API tw_prior *tw_prior_new(const void *program, size_t bytes, const char *isa,
                               tw_status *status);
TW_API void tw_prior_free(tw_prior *prior);
TW_API tw_prior_state *tw_prior_state_new(const tw_prior *prior);
TW_API tw_prior_state *tw_prior_state_copy(const tw_prior_state *state);
TW_API void tw_prior_state_free(tw_prior_state *state);

// Takes frames in. Unless they are NULL, it writes for each code its (start, count, total) for the
// range coder to `intervals`, and for each frame the logit that the talker has stopped to `stopped`.
TW_API tw_status tw_prior_observe(tw_prior_state *state, const int32_t *codes, int frames,
                                   int codebooks, int64_t *intervals, float *stopped);

// Reads frames from a range coder's output, and takes them in.
TW_API tw_status tw_prior_decode(tw_prior_state *state, const uint8_t *data, size_t bytes,
                                  int frames, int codebooks, int32_t *codes);

// The next frame's expected vectors, as the nearest codes and how far to trust each.
TW_API tw_status tw_prior_guess(tw_prior_state *state, int32_t *codes, float *trust);

#ifdef __cplusplus
}
#endif
#endif
