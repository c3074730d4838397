/* Starting a program as it would have started without a supervisor. */
#pragma once

#include <signal.h>

#include "base/error.h"

/* What the supervisor itself was started with. */
struct spawn_signals {
    sigset_t mask;
    struct sigaction on_child;
};

/* Blocks these signals, and makes sure that children can be waited for. */
struct spawn_signals spawn_take_signals(const sigset_t *blocked);

struct spawn {
    char *const *argv;
    const struct spawn_signals *signals;
};

/* Returns the PID once the program has been exec'd, or why it could not be. */
pid_t spawn_program(const struct spawn *spawn, struct error *err);
