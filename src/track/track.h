/* Tracking a command, somebody's process, or only the machine. */
#pragma once

#include "track/sampler.h"

struct track_result {
    struct summary summary;
    bool has_summary;
    int wait_status; /* of a command */
};

/*
 * Runs the command to its end. This fails only if the command cannot be started: whatever goes
 * wrong with tracking is a warning. It takes over `output_fd`, which may be -1.
 */
int track_wrapped(const struct sampling *settings, int output_fd, char *const argv[],
                  struct track_result *out, struct error *err);

/* Follows the tree, or with NULL only the host, until it ends or the user interrupts. */
int track_running(const struct sampling *settings, int output_fd, struct tree *tree,
                  struct track_result *out, struct error *err);
