/* The variables that bound a job's GPUs. The input's lines are their values, in turn. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "gpu/vendor.h"
#include "gpu/visible.h"
#include "sys/program.h"

static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                        "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"};

/* Any run of these is a machine. */
static struct gpu machine[] = {
    {.index = 0, .vendor = VENDOR_NVIDIA, .uuid = "GPU-aa11"},
    {.index = 1, .vendor = VENDOR_NVIDIA, .uuid = "GPU-aa22"},
    {.index = 2, .vendor = VENDOR_AMD, .uuid = "GPU-bb11", .group = 2, .ordinal = 0},
    {.index = 3, .vendor = VENDOR_AMD, .uuid = "GPU-bb22", .group = 2, .ordinal = 2},
    {.index = 4,
     .vendor = VENDOR_NVIDIA,
     .uuid = "MIG-cc11",
     .group = 4,
     .parent_uuid = "GPU-aa22",
     .alias = "MIG-GPU-aa22/1/0"},
};

static void set_variables(const struct input *input)
{
    char *rest = input_copy(input);
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        const char *value = strsep(&rest, "\n");
        if (value && strcmp(value, "unset") != 0)
            setenv(variables[i], value, 1);
        else
            unsetenv(variables[i]);
    }
}

/* Whatever was inherited, a job that is given one of those GPUs inherits that one alone. */
static void check_machine(const struct input *input, size_t first, size_t count)
{
    gpu_list gpus = {machine + first, count, count};
    const char *bound = NULL;
    const struct gpu *named = NULL;
    gpu_find(&gpus, input->data, &named, &(struct error){0});

    set_variables(input);
    gpu_refs left = gpu_inherited(input->pool, &gpus, &bound);
    FOR_EACH(gpu, left)
        REQUIRE(gpu_position(&left, *gpu) == gpu - left.items);
    if (!bound || left.count == 0)
        return;

    string_list changes = gpu_environment(input->pool, &gpus, &(gpu_refs){left.items, 1, 1});
    program_change_environment(&changes);
    gpu_refs given = gpu_inherited(input->pool, &gpus, &bound);
    REQUIRE(given.count == 1 && given.items[0] == left.items[0]);
}

void fuzz(const struct input *input)
{
    check_machine(input, 0, 2);
    check_machine(input, 2, 2);
    check_machine(input, 0, ARRAY_SIZE(machine));
}
