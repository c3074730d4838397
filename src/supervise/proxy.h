/*
 * Standing in for a job, as its parent and the reaper of its orphans, so that neither the job nor
 * whoever started it can tell. The job stays in this process's group and so keeps the terminal.
 */
#pragma once

#include "base/error.h"
#include "supervise/witness.h"

struct proxy {
    pid_t job;
    struct witness witness;
};

/* Leaves every signal blocked. Call it before any thread is started. */
int proxy_start(struct proxy *proxy, char *const argv[], struct error *err);

/* Passes on signals, and stops when the job does, until it ends. Returns its wait status. */
int proxy_wait(struct proxy *proxy);

/* Returns the job's exit code, or dies by the signal that it died by. */
int proxy_end_like(int wait_status);
