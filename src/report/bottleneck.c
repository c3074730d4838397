#include "report/bottleneck.h"

#include "base/units.h"

#define BUSY_GPU 0.6
#define SATURATED 0.9
#define THROTTLED 0.5
#define HEAVY_READING (30 * MIB) /* a second */
#define MOST_OF_THE_TIME 0.5
#define SHORTEST_SECS 2

static bool are_cpus_saturated(const struct reading *values, double secs)
{
    struct reading limit = values[JOB_CORE_LIMIT], host_cores = values[FIELD_HOST_CORE_COUNT];
    if (limit.known)
        return values[JOB_CORES].value >= SATURATED * limit.value ||
               values[FIELD_JOB_THROTTLED_SECS].value >= THROTTLED * secs;
    /* Other jobs can fill the machine too, which matters only to one that wants its CPUs. */
    return host_cores.known && values[JOB_CORES].value >= 0.5 &&
           MAX(values[JOB_CORES].value, values[HOST_CORES].value) >= SATURATED * host_cores.value;
}

void bottleneck_add(struct bottleneck *sum, const struct row *row, double secs)
{
    const struct reading *values = row->values;
    double gpus = values[FIELD_JOB_GPUS_TOUCHED].value;
    if (gpus == 0 || !values[JOB_GPU_USAGE].known)
        return;
    double busiest = values[JOB_GPU_USAGE].value / gpus;
    for (size_t i = 0; i < row->job_gpus.count; i++)
        busiest = MAX(busiest, row->job_gpus.items[i].usage.value);
    sum->gpu_secs += secs;
    sum->has_computed |= busiest > 0;
    if (busiest >= BUSY_GPU)
        return;
    if (are_cpus_saturated(values, secs)) {
        sum->cpu_secs += secs;
    } else if (values[JOB_READ].value >= HEAVY_READING) {
        sum->read_secs += secs;
        sum->read_bytes += values[JOB_READ].value * secs;
    }
}

const char *bottleneck_describe(struct pool *pool, const struct bottleneck *sum)
{
    if (!sum->has_computed || sum->gpu_secs < SHORTEST_SECS)
        return NULL;
    if (sum->cpu_secs > MOST_OF_THE_TIME * sum->gpu_secs)
        return pool_printf(pool,
                           "likely the CPUs: for %.0f%% of the time they were saturated while the "
                           "GPU had little to do",
                           100 * sum->cpu_secs / sum->gpu_secs);
    if (sum->read_secs > MOST_OF_THE_TIME * sum->gpu_secs)
        return pool_printf(
            pool,
            "likely reading: for %.0f%% of the time it read %s/s while the GPU had little to do",
            100 * sum->read_secs / sum->gpu_secs,
            size_text((int64_t)MIN(sum->read_bytes / sum->read_secs, 1e18)).text);
    return NULL;
}
