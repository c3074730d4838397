/* Who runs a GPU's process, with what command, for which model. */
#pragma once

#include "limits/limits.h"

struct description {
    pid_t pid;
    unsigned age; /* in rounds */
    const char *user, *command, *model;
};

struct known_user {
    uid_t uid;
    const char *name;
};

/* A cache. Keeping it from one snapshot to the next saves most of the reads of /proc. */
struct describer {
    struct pool pool, earlier_pool;
    LIST_OF(struct description) current, earlier;
    LIST_OF(struct known_user) users; /* a look-up can cross the network */
    struct limits limits;
};

#define AUTO_DESCRIBER __attribute__((cleanup(describer_close)))

void describer_close(struct describer *describer);

/* Forgets the processes that the round before did not ask about. */
void describer_next_round(struct describer *describer);

/* The texts are put in `pool`. */
void describe_process(struct describer *describer, struct pool *pool, struct gpu_process *process);
const char *describe_user(struct describer *describer, struct pool *pool, uid_t uid);
