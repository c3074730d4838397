/* ROCm's processes, which KFD shows to every user. */
#pragma once

#include "gpu/amd_cards.h"

/* Adds each to the GPUs that it is on. `gpus` holds one for each card. */
void amd_kfd_list(const amd_cards *cards, struct pool *pool, struct gpu *gpus);
