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
    GPU_SENSORS = 1 << 3,  /* temperature, power and clock */
    GPU_LOCATION = 1 << 4, /* PCI address and NUMA node, which only a choice of GPUs needs */
    GPU_EVERYTHING = GPU_NAME | GPU_USE | GPU_PROCESS_USE | GPU_SENSORS,
};

struct gpu_driver;

#define AUTO_DRIVER __attribute__((cleanup(gpu_close)))

/* The driver itself starts with the first read. No vendor's gets longer than the timeout. */
int gpu_open(int64_t timeout_ms, struct gpu_driver **out, struct error *err);
void gpu_set_timeout(struct gpu_driver *driver, int64_t timeout_ms);

/* Lets the driver shut down while the caller does something else. No read may follow. */
void gpu_begin_closing(struct gpu_driver *driver);

/* Leaves no thread and no device open. Sets *driver to NULL, and accepts that. */
void gpu_close(struct gpu_driver **driver);

/* NULL until a read has succeeded. */
const char *gpu_driver_version(struct gpu_driver *driver);

/*
 * Every GPU by index, slices last. One that cannot be read is listed with its error, as is a broken
 * driver beside one that works. -ENODEV means that the machine has no driver, which is no fault,
 * and -ETIMEDOUT that a later read may yet succeed.
 */
int gpu_read(struct gpu_driver *driver, unsigned details, struct pool *pool, gpu_list *out,
             struct error *err);
