#include "policy/select.h"

#include <string.h>

#include "policy/queue.h"

#define NUMA_KEY 5 /* the last, so that it only breaks ties */

/* Lower keys are better, and earlier keys count for more. */
struct ranked {
    struct assessment *assessment;
    int64_t keys[6];
};

typedef LIST_OF(struct ranked) ranking;

static bool is_exact(const struct request *request)
{
    return request->listed.count > 0 && !request->listed_as_bound;
}

bool select_is_of_type(const struct gpu *gpu, const char *type)
{
    return !type || (gpu->name && strcasestr(gpu->name, type));
}

static bool is_calm_enough(const struct gpu *gpu, const struct demand *demand)
{
    return demand->max_util_pct >= 100 ||
           (gpu->utilization_pct.known && gpu->utilization_pct.value <= demand->max_util_pct);
}

/* What a borrower or the asker's own parent makes of the GPU is not held against it. */
static bool use_is_excused(const struct room *room)
{
    return room->parent_processes > 0 || (room->borrower && room->compute_processes == 0);
}

static enum verdict judge_for_good(const struct gpu *gpu, const struct room *room,
                                   const struct request *request, const struct record *scope)
{
    if (request->listed.count > 0 && gpu_position(&request->listed, gpu) < 0)
        return VERDICT_NOT_LISTED;
    if (gpu->error_lasts && !(request->accepts_broken && gpu->uuid))
        return VERDICT_BROKEN;
    if (scope && !strings_contain(&scope->gpus, gpu->uuid))
        return VERDICT_OUTSIDE_PARENT;
    if (request->inherited_bound && gpu_position(&request->inherited, gpu) < 0)
        return VERDICT_NOT_INHERITED;
    if (room->state == GPU_UNAVAILABLE)
        return VERDICT_FITS; /* too little is known to rule it out */
    if (request->strict && !select_is_of_type(gpu, request->gpu_type))
        return VERDICT_WRONG_TYPE;
    if (room->capacity_bytes < request->demand.available_bytes)
        return VERDICT_TOO_SMALL;
    if (gpu->single_process && room->parent_processes > 0)
        return VERDICT_PARENT_INSIDE;
    return VERDICT_FITS;
}

static enum verdict judge_for_now(const struct gpu *gpu, const struct room *room,
                                  const struct request *request)
{
    const struct demand *demand = &request->demand;
    if (room->state == GPU_UNAVAILABLE && !(request->accepts_broken && gpu->uuid))
        return VERDICT_UNREADABLE;
    if (room->claimed_whole || (room->claim_count > 0 && demand->claim_bytes == WHOLE_GPU))
        return VERDICT_CLAIMED;
    if (gpu->single_process && room->claim_count + room->compute_processes > 0)
        return VERDICT_SINGLE_PROCESS;
    if (demand->require_idle && (room->claim_count > 0 || !room->idle_if_unclaimed))
        return VERDICT_NOT_IDLE;
    if (room->available_bytes < demand->available_bytes)
        return VERDICT_LOW_MEMORY;
    if (!use_is_excused(room) && !is_calm_enough(gpu, demand))
        return VERDICT_TOO_BUSY;
    return VERDICT_FITS;
}

/*
 * Whether the GPU would fit the waiter once its claims had ended. Such a GPU is kept for the
 * waiter: else small jobs would take turns on it for ever. Outside programs may never end, so a
 * GPU that they spoil for the waiter is left to others.
 */
static bool could_use(const struct record *waiter, const struct gpu *gpu, const struct room *room)
{
    return room->unclaimed_bytes >= waiter->demand.available_bytes &&
           (room->idle_if_unclaimed || !waiter->demand.require_idle) &&
           (room->unclaimed_processes == 0 || !gpu->single_process) &&
           (room->claim_count > 0 || use_is_excused(room) || is_calm_enough(gpu, &waiter->demand));
}

static void assess(struct assessment *out, const struct records *records,
                   const struct request *request, const struct record *scope,
                   const record_refs *ahead)
{
    out->room = room_on(out->gpu, &records->claims, scope);
    out->verdict = judge_for_good(out->gpu, &out->room, request, scope);
    if (out->verdict == VERDICT_FITS)
        out->verdict = judge_for_now(out->gpu, &out->room, request);
    bool settling = gpu_position(&request->settling, out->gpu) >= 0;
    for (size_t i = 0; i < ahead->count && out->verdict == VERDICT_FITS; i++) {
        if ((settling || could_use(ahead->items[i], out->gpu, &out->room)) &&
            strings_contain(&ahead->items[i]->gpus, out->gpu->uuid)) {
            out->verdict = VERDICT_AWAITED;
            out->awaited_by = ahead->items[i];
        }
    }
}

/* The waiters that come before the asker and compete with it. */
static record_refs find_place(struct pool *pool, const struct records *records,
                              const struct record *asker, enum turn turn,
                              struct selection *selection)
{
    bool is_waiting = false;
    FOR_EACH(waiter, records->waiters)
        is_waiting |= waiter == asker;

    record_refs order = queue_order(pool, records, is_waiting ? NULL : asker);
    record_refs ahead = {0};
    FOR_EACH(waiter, order) {
        if (*waiter != asker && ((*waiter)->stopped || (*waiter)->parent != asker->parent))
            continue;
        selection->queue_length++;
        if (*waiter == asker)
            selection->place = selection->queue_length;
        else if ((turn == TURN_LAST || (turn == TURN_FAIR && selection->place == 0)) &&
                 queue_holds_back(*waiter))
            *LIST_ADD(pool, ahead) = *waiter;
    }
    return ahead;
}

static struct ranked rank(struct assessment *assessment, const struct request *request)
{
    const struct gpu *gpu = assessment->gpu;
    const struct room *room = &assessment->room;
    if (is_exact(request))
        return (struct ranked){assessment, {gpu_position(&request->listed, gpu)}};

    bool other_type = !select_is_of_type(gpu, request->gpu_type);
    bool borrowed = room->borrower != NULL;
    if (request->policy == POLICY_MOST_FREE)
        return (struct ranked){assessment, {other_type, borrowed, -room->available_bytes}};
    if (request->policy == POLICY_PACK)
        return (struct ranked){assessment, {other_type, borrowed, room->available_bytes}};
    int64_t used_or_promised_bytes = room->capacity_bytes - room->available_bytes;
    /* A job that has not said how large it is may not fit a slice, so idle whole GPUs go first. */
    int64_t standing = room->state != GPU_IDLE ? 2 : gpu_is_slice(gpu);
    return (struct ranked){
        assessment,
        {other_type, borrowed, standing, used_or_promised_bytes, (int64_t)room->compute_processes}};
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    for (size_t i = 0; i < ARRAY_SIZE(a->keys); i++)
        if (a->keys[i] != b->keys[i])
            return COMPARE(a->keys[i], b->keys[i]);
    return COMPARE(a->assessment->gpu->index, b->assessment->gpu->index);
}

/* Whether one job can have both. */
static bool go_together(const struct gpu *a, const struct gpu *b)
{
    return a->group == b->group;
}

/* How many GPUs that go with `lead` fit now, or with `ever` could in time. */
static size_t count_with(const struct selection *selection, const struct gpu *lead, bool ever)
{
    size_t count = 0;
    FOR_EACH(other, selection->assessments)
        if (other->verdict == VERDICT_FITS || (ever && !verdict_is_final(other->verdict)))
            count += go_together(lead, other->gpu);
    return count;
}

/* Of the GPUs that rank no worse than the last to be taken, how many are on this one's node. */
static size_t count_neighbours(const ranking *fitting, size_t limit, const struct gpu *gpu)
{
    const struct ranked *last = &fitting->items[limit - 1];
    size_t count = 0;
    FOR_EACH(other, *fitting) {
        struct reading node = other->assessment->gpu->numa_node;
        if (other <= last || memcmp(other->keys, last->keys, sizeof last->keys) == 0)
            count += node.known && gpu->numa_node.known && node.value == gpu->numa_node.value;
    }
    return MIN(count, limit);
}

/* Ties go to the node that can give the job the most, and to that of its best GPU among those. */
static void gather_on_one_node(ranking *fitting, size_t limit)
{
    if (limit < 2 || fitting->count <= limit)
        return;
    struct reading node = UNKNOWN;
    size_t most = 0;
    FOR_EACH(ranked, *fitting) {
        const struct gpu *gpu = ranked->assessment->gpu;
        size_t count = count_neighbours(fitting, limit, gpu);
        if (count > most)
            node = gpu->numa_node;
        most = MAX(most, count);
    }
    FOR_EACH(ranked, *fitting) {
        struct reading own = ranked->assessment->gpu->numa_node;
        ranked->keys[NUMA_KEY] = !own.known || own.value != node.value;
    }
    LIST_SORT(*fitting, compare_ranked);
}

static void pick(struct pool *pool, const struct request *request, struct selection *selection)
{
    ranking fitting = {0};
    FOR_EACH(assessment, selection->assessments)
        if (assessment->verdict == VERDICT_FITS)
            *LIST_ADD(pool, fitting) = rank(assessment, request);
    LIST_SORT(fitting, compare_ranked);

    const struct gpu *lead = NULL;
    size_t limit = is_exact(request) ? request->listed.count : (size_t)request->max_gpus;
    gather_on_one_node(&fitting, limit);
    FOR_EACH(ranked, fitting) {
        const struct gpu *gpu = ranked->assessment->gpu;
        if (!lead && count_with(selection, gpu, false) >= selection->needed)
            lead = gpu;
        if (lead && go_together(lead, gpu) && selection->picked.count < limit) {
            ranked->assessment->picked = true;
            *LIST_ADD(pool, selection->picked) = gpu;
        }
    }
}

struct selection select_gpus(struct pool *pool, const gpu_list *gpus, const struct records *records,
                             const struct request *request, const struct record *asker)
{
    struct selection selection = {
        .needed = is_exact(request) ? request->listed.count : (size_t)request->min_gpus,
    };
    record_refs ahead = find_place(pool, records, asker, request->turn, &selection);
    FOR_EACH(gpu, *gpus) {
        struct assessment *assessment = LIST_ADD(pool, selection.assessments);
        assessment->gpu = gpu;
        assess(assessment, records, request, asker->parent, &ahead);
    }
    FOR_EACH(gpu, *gpus) {
        size_t fitting = count_with(&selection, gpu, false);
        size_t possible = count_with(&selection, gpu, true);
        selection.fitting = MAX(selection.fitting, fitting);
        selection.possible = MAX(selection.possible, possible);
    }
    pick(pool, request, &selection);

    if (selection.picked.count > 0 || request->min_gpus == 0)
        selection.outcome = OUTCOME_GRANTED;
    else
        selection.outcome = selection.possible < selection.needed ? OUTCOME_NEVER : OUTCOME_NOT_NOW;
    return selection;
}
