/* Checks limits.ini, and shows the caller's own limits. */
#pragma once

#include "doctor/findings.h"
#include "types/gpu.h"

void check_limits(struct findings *findings, const gpu_list *gpus);
