/* Finding a process's children, and every process. */
#pragma once

#include "sys/proc.h"

typedef LIST_OF(pid_t) pid_list;

/* For sorting and searching PIDs, or structs that start with one. */
int pid_compare(const void *a, const void *b);
bool pids_contain(const pid_list *sorted, pid_t pid);

/* Whether the kernel lists children. If not, only `proc_scan` finds them. */
bool children_are_listed(int root);

/* The list of one thread, which `children_reread` can read again and again. */
int children_open(int root, pid_t pid, pid_t thread);
void children_reread(struct pool *pool, int fd, pid_list *out);

/* Appends the children of every thread: each has its own. */
void children_read(struct pool *pool, int root, const struct proc_stat *parent, pid_list *out);

/* The entries of a folder that are named like PIDs. */
pid_list proc_list_numbers(struct pool *pool, int dir, const char *path);
pid_list proc_list_pids(struct pool *pool, int root);

typedef LIST_OF(struct proc_stat) stat_list;

/* Those that are still there, oldest first, so that a parent comes before its children. */
stat_list proc_read_stats(struct pool *pool, int root, pid_list pids);

/* The same of every process. It is slow. */
stat_list proc_scan(struct pool *pool, int root);
