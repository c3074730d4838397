/* The machine's GPUs. Nothing above this folder knows who made them. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "types/gpu.h"

/* Real driver calls are slow, so a read takes identity, memory and processes, and these on request.
 */
enum gpu_detail {
    GPU_NAME = 1 << 0,
    GPU_USE = 1 << 1,
    GPU_PROCESS_USE = 1 << 2,
    GPU_SENSORS = 1 << 3, /* temperature, power and clock */
    GPU_EVERYTHING = GPU_NAME | GPU_USE | GPU_PROCESS_USE | GPU_SENSORS,
};

struct gpu_driver;

#define AUTO_DRIVER __attribute__((cleanup(gpu_close)))

/*
 * Starts the driver. -ENODEV means that the machine has none, which is no fault; any other failure
 * is a broken one. No call here or later takes longer than `timeout_ms`: it fails with -ETIMEDOUT.
 */
int gpu_open(int64_t timeout_ms, struct gpu_driver **out, struct error *err);

/* Leaves no thread and no device open. Sets *driver to NULL, and accepts that. */
void gpu_close(struct gpu_driver **driver);

const char *gpu_driver_version(struct gpu_driver *driver);

/* Every GPU, by index. One that cannot be read is listed with its error. */
int gpu_read(struct gpu_driver *driver, unsigned details, struct pool *pool, gpu_list *out,
             struct error *err);
