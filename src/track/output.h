/* Where samples go. Each line is written whole or not at all, and a stuck file stalls nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/deadline.h"
#include "sys/draft.h"

/*
 * "-" is a copy of stdout. A file that holds anything stays as it is until the first line has been
 * written. With `at_once`, it does not wait for a FIFO's reader.
 */
int output_open_file(const char *path, bool at_once, struct draft *out, struct error *err);

/* Takes over the file, if it succeeds. */
int output_start(struct draft *file, struct deadline_thread **out);

/* -ETIMEDOUT means that the line is late or dropped, since the file is not taking any more. */
int output_write(struct deadline_thread *output, const char *line, int64_t timeout_ms);
