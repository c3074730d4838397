/* Finding a process's children, and every process. */
#pragma once

#include "sys/proc.h"

typedef LIST_OF(pid_t) pid_list;

/* Whether the kernel lists children. If not, only `proc_scan` finds them. */
bool children_are_listed(int root);

/* The list of one thread, which `children_reread` can read again and again. */
int children_open(int root, pid_t pid, pid_t thread);
void children_reread(struct pool *pool, int fd, pid_list *out);

/* Appends the children of every thread: each has its own. */
void children_read(struct pool *pool, int root, const struct proc_stat *parent, pid_list *out);

pid_list proc_list_pids(struct pool *pool, int root);

typedef LIST_OF(struct proc_stat) stat_list;

/* Every process, oldest first, so that a parent comes before its children. It is slow. */
stat_list proc_scan(struct pool *pool, int root);
