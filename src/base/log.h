/* Messages for people, on stderr. Each is one line and one write, whatever its arguments hold. */
#pragma once

#include "base/macros.h"

/* "gpuherd: MESSAGE" */
PRINTF_LIKE(1) void log_say(const char *format, ...);

/* "gpuherd: warning: MESSAGE" */
PRINTF_LIKE(1) void log_warn(const char *format, ...);

/* An indented line that belongs to the message before it. */
PRINTF_LIKE(1) void log_detail(const char *format, ...);
