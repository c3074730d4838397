#include "gpu/gpu.h"

#include <string.h>

#include "base/deadline.h"
#include "base/units.h"
#include "gpu/vendor.h"
#include "sys/pci.h"

static const struct gpu_vendor *const vendors[] = {&nvml_vendor};

#define VENDOR_COUNT ARRAY_SIZE(vendors)

/* What the driver's thread owns. It lasts as long as that thread, even one that is stuck. */
struct back_ends {
    bool tried;
    int result;
    struct error err;
    const char *version;
    void *sessions[VENDOR_COUNT]; /* NULL for a vendor that the machine lacks */
    struct pool lasting;
    struct pool latest_read;
};

struct gpu_driver {
    struct deadline_worker *worker;
    const struct back_ends *ends; /* to be looked at only after a call that succeeded */
    int64_t timeout_ms;
    const char *version;
};

struct read_message {
    unsigned details;
    gpu_list gpus;
};

static void open_vendors(struct back_ends *ends)
{
    ends->tried = true;
    ends->result = -ENODEV;
    for (size_t i = 0; i < VENDOR_COUNT; i++) {
        const char *version = NULL;
        int result = vendors[i]->open(&ends->lasting, &ends->sessions[i], &version, &ends->err);
        if (result == -ENODEV)
            continue;
        ends->result = result;
        if (result < 0)
            return;
        if (!ends->version)
            ends->version = version;
    }
}

static void read_vendors(void *state, void *message)
{
    struct back_ends *ends = state;
    struct read_message *request = message;
    if (!ends->tried)
        open_vendors(ends);
    pool_clear(&ends->latest_read);
    for (size_t i = 0; i < VENDOR_COUNT && ends->result == 0; i++)
        if (ends->sessions[i])
            vendors[i]->read(ends->sessions[i], request->details, &ends->latest_read,
                             &request->gpus);
    FOR_EACH(gpu, request->gpus)
        if (gpu->pci_address && (request->details & GPU_LOCATION))
            gpu->numa_node = pci_numa_node(gpu->pci_address);
}

static void close_vendors(void *state)
{
    struct back_ends *ends = state;
    for (size_t i = 0; i < VENDOR_COUNT; i++)
        if (ends->sessions[i])
            vendors[i]->close(ends->sessions[i]);
    pool_clear(&ends->latest_read);
    pool_clear(&ends->lasting);
    free(ends);
}

int gpu_open(int64_t timeout_ms, struct gpu_driver **out, struct error *err)
{
    struct back_ends *ends = must_have(calloc(1, sizeof *ends));
    struct deadline_worker *worker = NULL;
    int result = deadline_start(ends, close_vendors, &worker);
    if (result < 0) {
        free(ends);
        return error_set(err, -result, "cannot start a thread for the GPU driver");
    }
    *out = must_have(malloc(sizeof **out));
    **out = (struct gpu_driver){.worker = worker, .ends = ends, .timeout_ms = timeout_ms};
    return 0;
}

void gpu_set_timeout(struct gpu_driver *driver, int64_t timeout_ms)
{
    driver->timeout_ms = timeout_ms;
}

void gpu_close(struct gpu_driver **driver)
{
    if (*driver)
        deadline_stop((*driver)->worker, (*driver)->timeout_ms);
    free(*driver);
    *driver = NULL;
}

const char *gpu_driver_version(struct gpu_driver *driver)
{
    return driver->version;
}

static const char *copy_text(struct pool *pool, const char *text)
{
    return text ? pool_strdup(pool, text) : NULL;
}

static struct gpu copy_gpu(struct pool *pool, const struct gpu *gpu, int index)
{
    struct gpu copy = *gpu;
    copy.index = index;
    copy.uuid = copy_text(pool, gpu->uuid);
    copy.name = copy_text(pool, gpu->name);
    copy.error = copy_text(pool, gpu->error);
    copy.pci_address = copy_text(pool, gpu->pci_address);
    memset(&copy.processes, 0, sizeof copy.processes);
    FOR_EACH(process, gpu->processes)
        *LIST_ADD(pool, copy.processes) = *process;
    return copy;
}

int gpu_read(struct gpu_driver *driver, unsigned details, struct pool *pool, gpu_list *out,
             struct error *err)
{
    struct read_message request = {.details = details};
    *out = (gpu_list){0};
    if (deadline_call(driver->worker, read_vendors, &request, sizeof request, driver->timeout_ms) <
        0)
        return error_say(err, ETIMEDOUT,
                         "the GPU driver did not answer within %s and may be hung: look for Xid "
                         "errors in dmesg, then reset the GPU or reboot (if it is only slow to "
                         "start, turn on persistence mode or raise --driver-timeout)",
                         duration_text(driver->timeout_ms).text);
    if (driver->ends->result < 0) {
        *err = driver->ends->err;
        return driver->ends->result;
    }
    driver->version = driver->ends->version;
    FOR_EACH(gpu, request.gpus)
        *LIST_ADD(pool, *out) = copy_gpu(pool, gpu, (int)(gpu - request.gpus.items));
    return 0;
}
