#include "fleet/offer.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "policy/place.h"

/*
 * "gpus" holds [available MiB, state] for each GPU that is not spoken for. "models" holds
 * {"names", "workers"}, with [busy, preemptible, leases, use %, available MiB] for that model's
 * least loaded worker, and for its roomiest idle one if that is another.
 */
enum offer_state {
    OFFER_IDLE,
    OFFER_BUSY,
    OFFER_BORROWED,
    OFFER_SHARED
};

#define MODEL_LIMIT 64
#define NAMES_LIMIT 8
#define NAME_LIMIT 256

static bool is_awaited(const struct records *records, const struct gpu *gpu, int64_t room_bytes)
{
    FOR_EACH(waiter, records->waiters)
        if (!waiter->stopped && !waiter->parent && waiter->demand.available_bytes <= room_bytes &&
            strings_contain(&waiter->gpus, gpu->uuid))
            return true;
    return false;
}

static json_t *offer_gpus(const gpu_list *gpus, const struct records *records)
{
    json_t *array = json_array();
    FOR_EACH(gpu, *gpus) {
        struct room room = room_on(gpu, &records->claims, NULL);
        if (room.available_bytes < MIB || is_awaited(records, gpu, room.unclaimed_bytes))
            continue;
        enum offer_state state = room.claim_count > 0 ? OFFER_SHARED
                                 : room.borrower      ? OFFER_BORROWED
                                                      : (enum offer_state)(room.state != GPU_IDLE);
        json_array_append_new(array,
                              json_pack("[I, i]", (json_int_t)(room.available_bytes / MIB), state));
    }
    return array;
}

/* The workers that answer to the same names. */
struct model_offer {
    string_list names;
    const char *key;
    struct worker_standing least_loaded, roomiest;
};

typedef LIST_OF(struct model_offer) model_offers;

static string_list names_of(struct pool *pool, const struct worker *worker)
{
    string_list names = {0};
    if (worker->model)
        strings_add(pool, &names, worker->model);
    FOR_EACH(alias, worker->aliases)
        if (names.count < NAMES_LIMIT)
            strings_add(pool, &names, *alias);
    FOR_EACH(name, names)
        *name = text_shorten(pool, *name, NAME_LIMIT);
    return names;
}

static void add_worker(struct pool *pool, model_offers *models, const struct worker *worker,
                       struct worker_standing standing)
{
    static const struct place_request any = {.share = true}, idle = {.share = false};
    string_list names = names_of(pool, worker);
    const char *key = strings_join(pool, &names, "\n");
    FOR_EACH(model, *models) {
        if (!text_equal(model->key, key))
            continue;
        if (place_cost(&standing, &any) < place_cost(&model->least_loaded, &any))
            model->least_loaded = standing;
        if (place_cost(&standing, &idle) >= 0 &&
            (place_cost(&model->roomiest, &idle) < 0 ||
             standing.available_bytes > model->roomiest.available_bytes))
            model->roomiest = standing;
        return;
    }
    if (names.count > 0 && models->count < MODEL_LIMIT)
        *LIST_ADD(pool, *models) = (struct model_offer){names, key, standing, standing};
}

static json_t *standing_json(const struct worker_standing *standing)
{
    return json_pack("[i, i, I, i, I]", standing->busy, standing->preemptible,
                     (json_int_t)standing->leases, standing->use_pct,
                     (json_int_t)(standing->available_bytes / MIB));
}

static json_t *offer_models(struct pool *pool, const struct place_scene *scene)
{
    model_offers models = {0};
    FOR_EACH(worker, *scene->workers)
        add_worker(pool, &models, worker, place_standing(scene, worker));
    json_t *array = json_array();
    FOR_EACH(model, models) {
        json_t *workers = json_pack("[o]", standing_json(&model->least_loaded));
        if (model->roomiest.available_bytes > model->least_loaded.available_bytes)
            json_array_append_new(workers, standing_json(&model->roomiest));
        json_array_append_new(
            array, json_pack("{s:o, s:o}", "names", json_texts(&model->names), "workers", workers));
    }
    return array;
}

const char *offer_encode(struct pool *pool, const struct snapshot *snapshot,
                         const struct records *records, const worker_list *workers)
{
    AUTO_POOL struct pool scratch = {0};
    gpu_list gpus = {0};
    FOR_EACH(view, snapshot->gpus)
        *LIST_ADD(&scratch, gpus) = view->gpu;
    struct place_scene scene = {.gpus = &gpus, .records = records, .workers = workers};

    AUTO_JSON json_t *offer = json_document();
    json_object_set_new(offer, "gpus", offer_gpus(&gpus, records));
    json_object_set_new(offer, "models", offer_models(&scratch, &scene));
    AUTO_FREE char *line = json_line(offer);
    return pool_strdup(pool, line);
}

/* A number from anybody, made harmless. */
static int64_t number_at(const json_t *array, size_t index)
{
    json_int_t number = json_integer_value(json_array_get(array, index));
    return MAX(0, MIN(number, INT32_MAX));
}

static bool is_named(const json_t *model, const char *wanted)
{
    const json_t *names = json_object_get(model, "names");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (text_equal(json_string_value(json_array_get(names, i)), wanted))
            return true;
    return false;
}

static int64_t cost_to_use(const json_t *models, const struct place_request *request)
{
    AUTO_POOL struct pool pool = {0};
    const char *wanted = text_as_utf8(&pool, text_shorten(&pool, request->model, NAME_LIMIT));
    int64_t least = -1;
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i);
        const json_t *workers = is_named(model, wanted) ? json_object_get(model, "workers") : NULL;
        for (size_t j = 0; j < json_array_size(workers); j++) {
            const json_t *row = json_array_get(workers, j);
            struct worker_standing standing = {
                .busy = number_at(row, 0),
                .preemptible = number_at(row, 1),
                .leases = (size_t)number_at(row, 2),
                .use_pct = (int)number_at(row, 3),
                .available_bytes = number_at(row, 4) * MIB,
            };
            int64_t cost = place_cost(&standing, request);
            if (cost >= 0 && (least < 0 || cost < least))
                least = cost;
        }
    }
    return least;
}

/* The state of the worst GPU that it would have to take, so that idle machines come first. */
static int64_t cost_to_spawn(const json_t *gpus, const struct place_request *request)
{
    static const enum offer_state preference[] = {OFFER_IDLE, OFFER_SHARED, OFFER_BUSY,
                                                  OFFER_BORROWED};
    struct demand demand = place_demand(request);
    int fitting = 0;
    for (size_t rank = 0; rank < ARRAY_SIZE(preference); rank++) {
        if (preference[rank] == OFFER_SHARED && demand.claim_bytes == WHOLE_GPU)
            continue;
        for (size_t i = 0; i < json_array_size(gpus); i++) {
            const json_t *row = json_array_get(gpus, i);
            fitting += number_at(row, 1) == preference[rank] &&
                       number_at(row, 0) * MIB >= demand.available_bytes;
        }
        if (fitting >= request->gpu_count)
            return (int64_t)rank;
    }
    return -1;
}

bool offer_judge(const json_t *offer, const struct place_request *request, struct prospect *out)
{
    const json_t *gpus = json_object_get(offer, "gpus"), *models = json_object_get(offer, "models");
    if (!json_is_array(gpus) || !json_is_array(models))
        return false;
    *out = (struct prospect){PLACE_USE, request->model ? cost_to_use(models, request) : -1};
    if (out->cost < 0)
        *out =
            (struct prospect){PLACE_SPAWN, request->only_use ? -1 : cost_to_spawn(gpus, request)};
    if (out->cost < 0)
        *out = (struct prospect){PLACE_WAIT, 0};
    return true;
}
