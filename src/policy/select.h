/* Which GPUs a request gets. */
#pragma once

#include "policy/room.h"

enum policy {
    POLICY_IDLE_FIRST,
    POLICY_MOST_FREE,
    POLICY_PACK
};

enum turn {
    TURN_FAIR,
    TURN_FIRST, /* it holds a lease, and has had its turn */
    TURN_LAST,  /* it asks for somebody else, so its own holdings say nothing */
};

struct request {
    struct demand demand;
    int min_gpus, max_gpus;
    enum policy policy;
    enum turn turn;
    const char *gpu_type; /* part of a name, or NULL */
    bool accepts_broken;
    bool strict; /* accept no other type */

    gpu_refs listed;      /* if there are any: all of these, in this order, or none */
    bool listed_as_bound; /* they are only those to choose from */
    gpu_refs settling;    /* a claim on them has just ended, and its memory may be on its way out */
    gpu_refs inherited;
    const char *inherited_bound; /* the variable that leaves only `inherited`, or NULL */
};

/* Why a GPU does not fit. The first that holds is the one given. */
enum verdict {
    VERDICT_FITS,

    /* Waiting may cure these. */
    VERDICT_UNREADABLE,
    VERDICT_CLAIMED,
    VERDICT_SINGLE_PROCESS,
    VERDICT_NOT_IDLE,
    VERDICT_LOW_MEMORY,
    VERDICT_TOO_BUSY,
    VERDICT_AWAITED,

    /* It cannot cure these. */
    VERDICT_NOT_LISTED,
    VERDICT_BROKEN,
    VERDICT_OUTSIDE_PARENT,
    VERDICT_NOT_INHERITED,
    VERDICT_WRONG_TYPE,
    VERDICT_TOO_SMALL,
    VERDICT_PARENT_INSIDE,
};

static inline bool verdict_is_final(enum verdict verdict)
{
    return verdict >= VERDICT_NOT_LISTED;
}

struct assessment {
    const struct gpu *gpu;
    struct room room;
    enum verdict verdict;
    const struct record *awaited_by; /* the first waiter ahead that could use it */
    bool picked;
};

enum outcome {
    OUTCOME_GRANTED,
    OUTCOME_NOT_NOW,
    OUTCOME_NEVER
};

struct selection {
    enum outcome outcome;
    gpu_refs picked;
    LIST_OF(struct assessment) assessments; /* one for each GPU, in the same order */
    size_t needed, fitting, possible;       /* GPUs of one group: asked for, now, and ever */
    size_t place, queue_length;             /* among the waiters of the same scope, from 1 */
};

/*
 * Decides for `asker`: one of the waiters in `records`, or a record of the same kind that stands
 * for somebody who has just arrived.
 */
struct selection select_gpus(struct pool *pool, const gpu_list *gpus, const struct records *records,
                             const struct request *request, const struct record *asker);

/* Any GPU is of the type NULL. */
bool select_is_of_type(const struct gpu *gpu, const char *type);
