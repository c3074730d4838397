/* What every simulated NVML call does first: check its arguments, and play scripted faults. */
#pragma once

#include "nvml_api.h"
#include "state.h"

#pragma GCC visibility push(hidden)

struct call {
    int status;
    const struct sim_machine *machine;
    const struct sim_device *device;
};

/* Holds the library's lock until the function returns. */
#define CALL __attribute__((cleanup(call_end))) struct call

/* `output` is the argument that the caller may not leave NULL. */
struct call call_begin(const char *function, sim_handle handle, const void *output);
void call_end(struct call *call);

sim_handle call_handle(long gpu, long slice);
int call_copy_text(char *buffer, unsigned size, const char *text);

#pragma GCC visibility pop
