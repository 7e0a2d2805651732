// PCM to codes and back, a frame at a time, as a live app would.
//
//   cc -O3 -std=c11 example.c engine/*.c -Iengine -lm -o example
//   ./example model.twe < input.f32 > output.f32
//
// Both files are raw float32 samples, at the model's rate and with its channels interleaved.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tonewire.h"

static tw_model *load(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  fseek(file, 0, SEEK_END);
  const size_t bytes = ftell(file);
  rewind(file);
  void *program = malloc(bytes);
  tw_model *model = NULL;
  if (program && fread(program, 1, bytes, file) == bytes) model = tw_model_new(program, bytes, NULL, NULL);
  free(program);
  fclose(file);
  return model;
}

int main(int argc, char **argv) {
  tw_model *model = argc == 2 ? load(argv[1]) : NULL;
  if (!model) {
    fputs("usage: example model.twe < input.f32 > output.f32\n", stderr);
    return 2;
  }
  const tw_info *info = tw_model_info(model);
  const int codebooks = info->codebooks < 16 ? info->codebooks : 16;
  const size_t values = (size_t)info->frame_samples * info->channels;
  tw_stream *encoder = tw_stream_new(model, TW_ENCODE);
  tw_stream *decoder = tw_stream_new(model, TW_DECODE);
  tw_scratch *scratch = tw_scratch_new(model, 1, 1);
  float *frame = malloc(values * sizeof(float));
  int failed = !encoder || !decoder || !scratch || !frame;

  // Decoded audio lags, so its start is dropped, and zeros after the input bring out its end.
  // For a model that looks ahead, tonewire.h explains `late` and `lead`. In any other they are 0.
  size_t to_drop = (size_t)(info->delay_samples + info->lookahead_samples) * info->channels;
  const size_t late = (info->lookahead_samples + info->frame_samples - 1) / info->frame_samples;
  size_t lead = late * values - (size_t)info->lookahead_samples * info->channels;
  size_t total = 0, owed = 0;
  for (size_t step = 0; !failed; step++, lead = 0) {
    memset(frame, 0, values * sizeof(float));
    const size_t got = fread(frame + lead, sizeof(float), values - lead, stdin);
    total += got, owed += got;
    if (owed == 0) break;
    if (feof(stdin)) {
      tw_stream_end(encoder, (total + values - 1) / values);
      tw_stream_end(decoder, (total + values - 1) / values);
    }

    int32_t codes[16];  // these are what you would store or send
    failed = tw_encode(scratch, &encoder, 1, 1, frame, codebooks, codes, NULL);
    if (step < late) continue;
    failed = failed || tw_decode(scratch, &decoder, 1, 1, codes, codebooks, NULL, frame);

    const size_t dropped = to_drop < values ? to_drop : values;
    const size_t ready = owed < values - dropped ? owed : values - dropped;
    failed = failed || fwrite(frame + dropped, sizeof(float), ready, stdout) != ready;
    to_drop -= dropped;
    owed -= ready;
  }

  free(frame);
  tw_scratch_free(scratch);
  tw_stream_free(decoder);
  tw_stream_free(encoder);
  tw_model_free(model);
  return failed;
}
