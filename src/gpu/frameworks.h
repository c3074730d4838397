/* The variables that keep the allocators of PyTorch, JAX and TensorFlow within a share. */
#pragma once

#include <stdint.h>

#include "types/gpu.h"

/*
 * "NAME=value" for each framework of which the user has set nothing. `program` is the job's first
 * word. It looks at files, so it is not called under the ledger's lock.
 */
string_list frameworks_environment(struct pool *pool, const gpu_refs *gpus, int64_t share_bytes,
                                   const char *program);
