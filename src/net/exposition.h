/* Prometheus's text format, valid and of bounded size whatever is put in. */
#pragma once

#include <stdio.h>

#include "base/list.h"
#include "base/reading.h"

#define EXPOSITION_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* How readings with the same labels become one series. If any is unknown, so is the series. */
enum gauge_merge {
    MERGE_SUM,
    MERGE_RATIO, /* their sum, but at most 1 */
    MERGE_MAX
};

struct gauge {
    const char *name; /* without "gpuherd_"; one that ends in "_total" is a counter */
    const char *help;
    struct reading reading;
    enum gauge_merge merge;
};

/* Both are results of exposition_label(), or NULL. */
struct labels {
    const char *fixed; /* the hardware bounds how many values these have */
    const char *open;  /* users choose these: past a limit they become overflow="true" */
};

struct exposition {
    struct pool *pool;
    LIST_OF(struct gauge_family) families;
};

/* The labels `before`, if any, and one more from any bytes. A NULL value is an empty one. */
NEVER_NULL const char *exposition_label(struct exposition *page, const char *before,
                                        const char *name, const char *value);

void exposition_add(struct exposition *page, struct labels labels, const struct gauge *gauges,
                    size_t count);

/* Leaves out what is unknown. */
void exposition_print(const struct exposition *page, FILE *out);

/* The lines before a family that the caller prints itself. */
void exposition_print_head(const char *name, const char *help, const char *type, FILE *out);
