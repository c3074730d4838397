#include "net/exposition.h"

#include <string.h>

#include "base/text.h"

#define VALUE_LIMIT 200  /* bytes of a label */
#define SERIES_LIMIT 256 /* of one gauge, before open labels overflow */

struct gauge_series {
    struct labels labels;
    struct reading reading;
};

struct gauge_family {
    const char *name, *help;
    LIST_OF(struct gauge_series) series;
};

static const char *escape(struct pool *pool, const char *text)
{
    char *escaped = pool_alloc(pool, 2 * strlen(text) + 1, 1);
    for (char *out = escaped; *text; text++) {
        if (*text == '"' || *text == '\\')
            *out++ = '\\';
        *out++ = *text;
    }
    return escaped;
}

const char *exposition_label(struct exposition *page, const char *before, const char *name,
                             const char *value)
{
    AUTO_POOL struct pool scratch = {0};
    const char *text = text_printable_utf8(&scratch, value ? value : "");
    text = escape(&scratch, text_shorten(&scratch, text, VALUE_LIMIT));
    return pool_printf(page->pool, "%s%s%s=\"%s\"", before ? before : "", before ? "," : "", name,
                       text);
}

static struct gauge_family *family_of(struct exposition *page, const struct gauge *gauge)
{
    FOR_EACH(family, page->families)
        if (text_equal(family->name, gauge->name))
            return family;
    struct gauge_family *family = LIST_ADD(page->pool, page->families);
    *family = (struct gauge_family){.name = gauge->name, .help = gauge->help};
    return family;
}

static struct gauge_series *find_series(struct gauge_family *family, struct labels labels)
{
    FOR_EACH(series, family->series)
        if (text_equal(series->labels.fixed, labels.fixed) &&
            text_equal(series->labels.open, labels.open))
            return series;
    return NULL;
}

static struct reading merged(struct reading so_far, const struct gauge *gauge)
{
    if (!so_far.known || !gauge->reading.known)
        return UNKNOWN;
    if (gauge->merge == MERGE_MAX)
        return reading_max(so_far, gauge->reading);
    double sum = so_far.value + gauge->reading.value;
    return reading_of(gauge->merge == MERGE_RATIO ? MIN(sum, 1) : sum);
}

static void add_gauge(struct exposition *page, struct labels labels, const struct gauge *gauge)
{
    struct gauge_family *family = family_of(page, gauge);
    struct gauge_series *series = find_series(family, labels);
    if (!series && labels.open && family->series.count >= SERIES_LIMIT) {
        labels.open = "overflow=\"true\"";
        series = find_series(family, labels);
    }
    if (series)
        series->reading = merged(series->reading, gauge);
    else
        *LIST_ADD(page->pool, family->series) = (struct gauge_series){labels, gauge->reading};
}

void exposition_add(struct exposition *page, struct labels labels, const struct gauge *gauges,
                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_gauge(page, labels, &gauges[i]);
}

static void print_series(const char *name, const struct gauge_series *series, FILE *out)
{
    const char *fixed = series->labels.fixed, *open = series->labels.open;
    fprintf(out, "gpuherd_%s", name);
    if (fixed && open)
        fprintf(out, "{%s,%s}", fixed, open);
    else if (fixed || open)
        fprintf(out, "{%s}", fixed ? fixed : open);
    fprintf(out, " %.15g\n", series->reading.value);
}

void exposition_print_head(const char *name, const char *help, const char *type, FILE *out)
{
    fprintf(out, "# HELP gpuherd_%s %s\n# TYPE gpuherd_%s %s\n", name, help, name, type);
}

void exposition_print(const struct exposition *page, FILE *out)
{
    FOR_EACH(family, page->families) {
        exposition_print_head(family->name, family->help,
                              text_ends_with(family->name, "_total") ? "counter" : "gauge", out);
        FOR_EACH(series, family->series)
            if (series->reading.known)
                print_series(family->name, series, out);
    }
}
