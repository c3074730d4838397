/* Listing the processes beneath one, and signalling them safely against PID reuse. */
#pragma once

#include "sys/children.h"

/* The live processes beneath the ancestor, parents first, without those that serve other jobs. */
stat_list descendants_of(struct pool *pool, pid_t ancestor);
stat_list descendants_with_zombies(struct pool *pool, pid_t ancestor);

/* Whether this process has live children, and all of them do. It then need not wait for them. */
bool descendants_all_serve_other_jobs(void);

/* "PID 7 (name, state D), ..." */
const char *descendants_describe(struct pool *pool, const stat_list *processes);

/* Signals each of them. One that is stopped is also resumed, so that it can act on that. */
void descendants_signal(const stat_list *processes, int signal);

/* Signals the process only if it is still the one that was read. */
void descendant_signal(const struct proc_stat *process, int signal);
