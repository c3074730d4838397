#include "gpu/gpu.h"

#include <string.h>

#include "base/deadline.h"
#include "base/units.h"
#include "gpu/vendor.h"

static const struct gpu_vendor *const vendors[] = {&nvml_vendor};

#define VENDOR_COUNT ARRAY_SIZE(vendors)

/* What the driver's thread owns. It lasts as long as that thread, even one that is stuck. */
struct back_ends {
    void *sessions[VENDOR_COUNT]; /* NULL for a vendor that the machine lacks */
    struct pool lasting;
    struct pool latest_read;
};

struct gpu_driver {
    struct deadline_worker *worker;
    int64_t timeout_ms;
    const char *version;
};

struct open_message {
    int result;
    const char *version;
    struct error err;
};

struct read_message {
    unsigned details;
    gpu_list gpus;
};

static void open_vendors(void *state, void *message)
{
    struct back_ends *ends = state;
    struct open_message *opened = message;
    for (size_t i = 0; i < VENDOR_COUNT; i++) {
        const char *version = NULL;
        int result = vendors[i]->open(&ends->lasting, &ends->sessions[i], &version, &opened->err);
        if (result == -ENODEV)
            continue;
        opened->result = result;
        if (result < 0)
            return;
        if (!opened->version)
            opened->version = version;
    }
}

static void read_vendors(void *state, void *message)
{
    struct back_ends *ends = state;
    struct read_message *request = message;
    pool_clear(&ends->latest_read);
    for (size_t i = 0; i < VENDOR_COUNT; i++)
        if (ends->sessions[i])
            vendors[i]->read(ends->sessions[i], request->details, &ends->latest_read,
                             &request->gpus);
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

static int call(struct gpu_driver *driver, void (*function)(void *, void *), void *message,
                size_t size, struct error *err)
{
    if (deadline_call(driver->worker, function, message, size, driver->timeout_ms) == 0)
        return 0;
    return error_say(err, ETIMEDOUT,
                     "the GPU driver did not answer within %s and may be hung: look for Xid "
                     "errors in dmesg, then reset the GPU or reboot (if it is only slow to "
                     "start, turn on persistence mode or raise --driver-timeout)",
                     duration_text(driver->timeout_ms).text);
}

int gpu_open(int64_t timeout_ms, struct gpu_driver **out, struct error *err)
{
    struct back_ends *ends = must_have(calloc(1, sizeof *ends));
    struct deadline_worker *worker = NULL;
    int result = deadline_start(ends, close_vendors, &worker);
    if (result < 0) {
        free(ends);
        return error_set(err, -result, "start a thread for the GPU driver");
    }
    AUTO_DRIVER struct gpu_driver *driver = must_have(malloc(sizeof *driver));
    *driver = (struct gpu_driver){.worker = worker, .timeout_ms = timeout_ms};

    struct open_message opened = {.result = -ENODEV};
    if ((result = call(driver, open_vendors, &opened, sizeof opened, err)) < 0)
        return result;
    if (opened.result < 0) {
        *err = opened.err;
        return opened.result;
    }
    driver->version = opened.version;
    *out = driver;
    driver = NULL;
    return 0;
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
    int result = call(driver, read_vendors, &request, sizeof request, err);
    if (result < 0)
        return result;
    FOR_EACH(gpu, request.gpus)
        *LIST_ADD(pool, *out) = copy_gpu(pool, gpu, (int)(gpu - request.gpus.items));
    return 0;
}
