#pragma once

#include "base/error.h"
#include "types/gpu.h"

/* Binds this process to those of its CPUs that are near the GPUs, or fails and changes nothing. */
int pin_near(const gpu_refs *gpus, struct error *err);
