/* Where samples go. Each line is written whole or not at all, and a stuck file stalls nothing. */
#pragma once

#include <stdint.h>

#include "base/deadline.h"
#include "base/error.h"

/* Makes the file afresh; "-" is a copy of stdout. Returns its descriptor. */
int output_open_file(const char *path, struct error *err);

/* Takes over the descriptor, if it succeeds. */
int output_start(int fd, struct deadline_worker **out);

/* -ETIMEDOUT means that the line is late or dropped, since the file is not taking any more. */
int output_write(struct deadline_worker *output, const char *line, int64_t patience_ms);
