/* What a process is to the processes beneath it, as its command line tells. */
#pragma once

#include "base/list.h"

enum role {
    ROLE_PLAIN,
    ROLE_SERVER,   /* of a model */
    ROLE_LAUNCHER, /* starts the ranks of one job, as torchrun does */
    ROLE_HOST,     /* starts jobs that have nothing to do with each other, as a login shell does */
};

enum role role_of(const string_list *argv);

/* Whether the child runs its parent's program: it is a fork, or Python's stand-in for one. */
bool role_is_offshoot(const string_list *child_argv, const string_list *parent_argv);
