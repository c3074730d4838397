#include "report/report.h"

#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/html.h"
#include "base/log.h"
#include "base/text.h"
#include "history/summary_text.h"
#include "report/chart.h"
#include "report/read.h"
#include "report/timeline.h"

/* CMake turns report.css and report.js into these lists of bytes. */
static const unsigned char style[] = {
#include "report/report.css.inc"
};
static const unsigned char script[] = {
#include "report/report.js.inc"
};

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n";

static struct short_text span_text(double secs)
{
    return duration_text((int64_t)(secs * 1000 + 0.5));
}

static const char *start_text(struct pool *pool, const struct timeline *timeline)
{
    char text[64] = "";
    time_t start = (time_t)timeline->start_secs;
    struct tm parts;
    tzset();
    if (localtime_r(&start, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S %Z", &parts);
    return pool_strdup(pool, text);
}

static const char *count_text(struct pool *pool, double count, const char *noun)
{
    return pool_printf(pool, "%.0f %s%s", count, noun, text_plural((size_t)count));
}

static const char *host_text(struct pool *pool, const struct recording *recording)
{
    string_list parts = {0};
    if (recording->host_cores.known)
        strings_add(pool, &parts, count_text(pool, recording->host_cores.value, "core"));
    if (recording->host_memory_bytes.known)
        strings_add(
            pool, &parts,
            pool_strdup(pool, quantity_text(IN_BYTES, recording->host_memory_bytes.value).text));
    if (recording->host_gpus.known && recording->host_gpu_bytes.known)
        strings_add(pool, &parts,
                    pool_printf(pool, "%s with %s",
                                count_text(pool, recording->host_gpus.value, "GPU"),
                                quantity_text(IN_BYTES, recording->host_gpu_bytes.value).text));
    return parts.count ? pool_printf(pool, "Host: %s", strings_join(pool, &parts, ", ")) : NULL;
}

/* The summary's time is that which samples cover, and the plots also span the gaps. */
static const char *gaps_text(struct pool *pool, const struct recording *recording)
{
    double gap_secs = recording->timeline.span_secs - recording->summary.wall_secs;
    if (gap_secs < recording->timeline.slot_secs)
        return NULL;
    return pool_printf(pool, "%s without samples", span_text(gap_secs).text);
}

static void print_facts(struct pool *pool, const struct recording *recording, FILE *out)
{
    const char *facts[] = {
        start_text(pool, &recording->timeline),
        count_text(pool, (double)recording->sample_count, "sample"),
        gaps_text(pool, recording),
        recording->pid.known ? pool_printf(pool, "PID %.0f", recording->pid.value) : NULL,
        host_text(pool, recording),
    };
    fputs("<ul class=\"facts\">\n", out);
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++)
        if (facts[i])
            html_print_element(out, "li", facts[i]);
    fputs("</ul>\n", out);
}

/* With no job there is nothing to advise, so the summary is of the host. */
static summary_lines describe_host(struct pool *pool, const struct recording *recording)
{
    static const struct {
        const char *label;
        enum series series;
        enum quantity quantity;
    } rows[] = {
        {"Host CPU", HOST_CORES, IN_CORES},
        {"Host memory", HOST_MEMORY, IN_BYTES},
        {"Host GPU use", HOST_GPU_USAGE, IN_GPUS},
        {"Host GPU memory", HOST_GPU_MEMORY, IN_BYTES},
    };
    summary_lines lines = {0};
    *LIST_ADD(pool, lines) = (struct summary_line){
        "Time", pool_strdup(pool, span_text(recording->summary.wall_secs).text)};
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        const struct spread *whole = &recording->timeline.whole[rows[i].series];
        if (whole->secs > 0)
            *LIST_ADD(pool, lines) = (struct summary_line){
                rows[i].label, pool_printf(pool, "%s on average, %s at the peak",
                                           quantity_text(rows[i].quantity, spread_mean(whole)).text,
                                           quantity_text(rows[i].quantity, whole->high).text)};
    }
    return lines;
}

static void print_summary(struct pool *pool, const struct recording *recording, FILE *out)
{
    summary_lines lines = recording->has_job ? summary_describe(pool, &recording->summary)
                                             : describe_host(pool, recording);
    fputs("<dl>\n", out);
    FOR_EACH(line, lines) {
        html_print_element(out, "dt", line->label);
        html_print_element(out, "dd", line->text);
    }
    fputs("</dl>\n", out);
    FOR_EACH(warning, recording->warnings)
        html_print_element(out, "aside", *warning);
}

static void print_footer(const struct recording *recording, FILE *out)
{
    const struct timeline *timeline = &recording->timeline;
    fputs("<footer>Time runs from the start. A blank stretch was not measured. ", out);
    if (recording->sample_count > timeline->slot_count)
        fprintf(out,
                "A line is the mean of each %s, and its band spans the lowest and highest sample. ",
                span_text(timeline->slot_secs).text);
    fputs("Made by gpuherd " GPUHERD_VERSION ".</footer>\n", out);
}

void report_print(const struct recording *recording, FILE *out)
{
    AUTO_POOL struct pool pool = {0};
    const char *name = recording->summary.job_name;
    if (!name || !*name)
        name = recording->file_name;
    fputs(head, out);
    html_print_element(out, "title", pool_printf(&pool, "%s - gpuherd report", name));
    fprintf(out, "<style>\n%.*s</style>\n</head>\n<body>\n", (int)sizeof style,
            (const char *)style);
    html_print_element(out, "h1", name);
    print_facts(&pool, recording, out);
    print_summary(&pool, recording, out);
    chart_print_all(recording, out);
    print_footer(recording, out);
    fprintf(out, "<script>\n%.*s</script>\n</body>\n</html>\n", (int)sizeof script,
            (const char *)script);
}

/* Beside a file, with another extension. What comes from a pipe goes on to stdout. */
static const char *default_output(struct pool *pool, const char *input, const struct stat *status)
{
    if (!S_ISREG(status->st_mode) || text_equal(input, "/dev/stdin"))
        return "-";
    const char *name = text_base_name(input), *dot = strrchr(name, '.');
    size_t kept = dot && dot > name ? (size_t)(dot - input) : strlen(input);
    return pool_printf(pool, "%.*s.html", (int)kept, input);
}

/* `out` holds the path that the user gave, or NULL. */
static int choose_output(struct pool *pool, const struct lines *input, const char **out,
                         struct error *err)
{
    struct stat source, target;
    if (fstat(fileno(input->file), &source) < 0)
        return error_set(err, errno, "cannot read %s", input->path);
    if (!*out)
        *out = default_output(pool, input->path, &source);
    bool exists =
        (text_equal(*out, "-") ? fstat(STDOUT_FILENO, &target) : stat(*out, &target)) == 0;
    if (exists && S_ISREG(target.st_mode) && source.st_dev == target.st_dev &&
        source.st_ino == target.st_ino)
        return error_say(err, EEXIST, "the page would overwrite %s; name another file with -o",
                         input->path);
    return 0;
}

static int write_page(const struct recording *recording, const char *path, struct error *err)
{
    if (text_equal(path, "-")) {
        report_print(recording, stdout);
        return 0;
    }
    FILE *file = fopen(path, "we");
    if (!file)
        return error_set(err, errno, "cannot write %s", path);
    report_print(recording, file);
    bool failed = ferror(file);
    if (fclose(file) == EOF || failed)
        return error_set(err, errno, "cannot write %s", path);
    log_say("wrote %s from %zu sample%s", path, recording->sample_count,
            text_plural(recording->sample_count));
    return 0;
}

int report_write(const char *input, const char *output, struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    AUTO_LINES struct lines lines = {0};
    struct recording *recording = NULL;
    int result =
        lines_open(&lines, text_equal(input, "-") ? "/dev/stdin" : input, SAMPLE_LINE_LIMIT, err);
    if (result < 0 || (result = choose_output(&pool, &lines, &output, err)) < 0 ||
        (result = read_recording(&pool, &lines, &recording, err)) < 0)
        return result;
    FOR_EACH(warning, recording->warnings)
        log_warn("%s: %s", lines.path, *warning);
    return write_page(recording, output, err);
}
