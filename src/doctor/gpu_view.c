#include "doctor/gpu_view.h"

#include <string.h>

#include "base/text.h"
#include "sys/capture.h"

/* Without persistence mode, every command waits for the driver to start. */
#define COMMAND_MS 90000

const char *gpu_view_run(struct pool *pool, const char *const argv[])
{
    struct error err;
    struct captured said;
    if (capture_program(pool, (char *const *)argv, COMMAND_MS, &said, &err) < 0)
        return NULL;
    if (said.wait_status != 0)
        fputs(said.errors, stderr);
    return said.wait_status == 0 ? said.out : NULL;
}

json_t *gpu_view_status_document(struct pool *pool, const char *gpuherd)
{
    const char *text =
        gpu_view_run(pool, (const char *[]){gpuherd, "status", "--json", "--no-fleet", NULL});
    return text ? json_loads(text, 0, NULL) : NULL;
}

static struct gpu_view view_of(struct pool *pool, const json_t *gpu)
{
    struct gpu_view view = {
        .state = json_get_text(pool, gpu, "state"),
        .of = {[FIGURE_TOTAL] = json_get_reading(gpu, "vram_total_mib"),
               [FIGURE_USED] = json_get_reading(gpu, "vram_used_mib"),
               [FIGURE_USE] = json_get_reading(gpu, "utilization_pct"),
               [FIGURE_TEMPERATURE] = json_get_reading(gpu, "temperature_celsius")}};
    const json_t *processes = json_object_get(gpu, "processes");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        if (text_equal(json_get_text(pool, process, "kind"), "graphics"))
            continue;
        view.has_claimed_process |= json_get_text(pool, process, "claim") != NULL;
        view.of[FIGURE_PROCESS_MEMORY] =
            reading_sum(view.of[FIGURE_PROCESS_MEMORY], json_get_reading(process, "vram_mib"));
        view.of[FIGURE_PROCESS_USE] =
            reading_sum(view.of[FIGURE_PROCESS_USE], json_get_reading(process, "utilization_pct"));
    }
    return view;
}

struct gpu_view gpu_view_of_status(struct pool *pool, const char *gpuherd, const char *uuid)
{
    AUTO_JSON json_t *status = gpu_view_status_document(pool, gpuherd);
    const json_t *gpus = json_object_get(status, "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++)
        if (text_equal(json_get_text(pool, json_array_get(gpus, i), "uuid"), uuid))
            return view_of(pool, json_array_get(gpus, i));
    return (struct gpu_view){0};
}

/* Its fields, of all lines. One that is no number, such as "[N/A]", is unknown. */
static size_t query_smi(struct pool *pool, const char *query, const char *uuid,
                        struct reading **out)
{
    const char *text =
        gpu_view_run(pool, (const char *[]){"nvidia-smi", query, pool_printf(pool, "--id=%s", uuid),
                                            "--format=csv,noheader,nounits", NULL});
    string_list fields = strings_split(pool, text ? text : "", ",\n");
    *out = pool_alloc(pool, fields.count + GPU_FIGURES, sizeof **out);
    for (size_t i = 0; i < fields.count; i++) {
        int64_t number = 0;
        if (text_to_integer(text_trim(pool_strdup(pool, fields.items[i])), 0, INT32_MAX, &number))
            (*out)[i] = reading_of((double)number);
    }
    return fields.count;
}

struct gpu_view gpu_view_of_smi(struct pool *pool, const char *uuid)
{
    struct gpu_view view = {0};
    struct reading *fields = NULL;
    query_smi(pool, "--query-gpu=memory.total,memory.used,utilization.gpu,temperature.gpu", uuid,
              &fields);
    memcpy(view.of, fields, FIGURE_PROCESS_MEMORY * sizeof *fields);
    size_t count = query_smi(pool, "--query-compute-apps=used_memory", uuid, &fields);
    for (size_t i = 0; i < count; i++)
        view.of[FIGURE_PROCESS_MEMORY] = reading_sum(view.of[FIGURE_PROCESS_MEMORY], fields[i]);
    return view;
}
