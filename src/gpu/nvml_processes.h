/* Who is on an NVIDIA GPU. */
#pragma once

#include "gpu/nvml_library.h"

/* Merges one of the driver's three lists into the GPU's. Gives an NVML code. */
int nvml_list_processes(const struct nvml_library *library, nvml_handle handle,
                        enum gpu_process_kind kind, struct pool *pool, struct gpu *gpu);

/* Fills in how much each listed process has used the GPU since that time on the wall clock. */
void nvml_sample_processes(const struct nvml_library *library, nvml_handle handle, int64_t since_us,
                           struct gpu *gpu);
