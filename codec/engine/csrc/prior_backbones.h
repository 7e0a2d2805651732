// The prior's layers that run across frames.

#ifndef TW_PRIOR_BACKBONES_H
#define TW_PRIOR_BACKBONES_H

#include "prior_fixed.h"

// How many values a stream's `memory` has. They start as zeros.
uint64_t tw_backbone_memory(const tw_prior *p);
// Takes `x` through the layers, as the frame that follows `step` others.
void tw_backbone_step(Work *w, uint64_t step, int32_t *memory);

#endif
