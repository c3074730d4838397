#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Writes "FORMAT: cause", or FORMAT alone. The arguments may point into the old text. */
__attribute__((format(printf, 3, 0))) static void compose(struct error *err, const char *cause,
                                                          const char *format, va_list args)
{
    struct error composed;
    int length = vsnprintf(composed.text, sizeof composed.text, format, args);
    if (*cause && length >= 0 && (size_t)length < sizeof composed.text)
        snprintf(composed.text + length, sizeof composed.text - (size_t)length, ": %s", cause);
    *err = composed;
}

int error_describe(struct error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, strerror(code), format, args);
    va_end(args);
    return code;
}

void error_format(struct error *err, const char *format, ...)
{
    int saved = errno;
    va_list args;
    va_start(args, format);
    compose(err, "", format, args);
    va_end(args);
    errno = saved;
}

int error_prefix(struct error *err, int result, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, err->text, format, args);
    va_end(args);
    return result;
}
