/* What a waiting user sees: one line that ticks on a terminal, and an occasional one in a log. */
#pragma once

#include "policy/select.h"

struct progress {
    bool quiet, on_terminal;
    int64_t started_ms, shown_ms;
    size_t attempts, place, shown_place, queue_length, idle_gpus, needed;
};

#define AUTO_PROGRESS __attribute__((cleanup(progress_end)))

struct progress progress_start(bool quiet);
void progress_end(struct progress *progress);

/* Counts an attempt that came to nothing. */
void progress_note(struct progress *progress, const struct selection *selection);
void progress_show(struct progress *progress);

/* When the line should be shown again, even if nothing has happened. */
int64_t progress_next_ms(const struct progress *progress);
