/* How each vendor's runtime is told which GPUs it may use. */
#pragma once

#include "types/gpu.h"

#define CUDA_VISIBLE "CUDA_VISIBLE_DEVICES"

/* The vendors' GPUs, slices included. */
struct gpus_by_vendor {
    gpu_refs nvidia, amd;
};

/* Counts the GPUs whose UUID starts so, with or without its "GPU-", and gives the last. */
size_t runtime_match_uuid(const gpu_refs *gpus, const char *start, const struct gpu **out);

/* What a variable's `value` leaves of NVIDIA's GPUs. */
gpu_refs cuda_visible(struct pool *pool, const gpu_refs *gpus, const char *value);

/* Appends the changes that show a job just the `picked` ones among NVIDIA's GPUs. */
void cuda_export(struct pool *pool, const gpu_refs *gpus, const gpu_refs *picked,
                 string_list *changes);

/* The same for AMD's. Each variable that limits them is added to `bounds` as "NAME=value". */
gpu_refs rocm_visible(struct pool *pool, const struct gpus_by_vendor *gpus, string_list *bounds);
void rocm_export(struct pool *pool, const struct gpus_by_vendor *gpus, const gpu_refs *picked,
                 string_list *changes);
