#include "base/log.h"

#include <stdio.h>

#include "base/pool.h"
#include "base/text.h"

__attribute__((format(printf, 2, 0))) static void write_line(const char *prefix, const char *format,
                                                             va_list args)
{
    AUTO_POOL struct pool pool = {0};
    const char *message = text_printable(&pool, pool_vprintf(&pool, format, args));
    fputs(pool_printf(&pool, "%s%s\n", prefix, message), stderr);
}

void log_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line("gpuherd: ", format, args);
    va_end(args);
}

void log_warn(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line("gpuherd: warning: ", format, args);
    va_end(args);
}

void log_detail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line("  ", format, args);
    va_end(args);
}
