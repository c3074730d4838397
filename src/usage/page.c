/* The page for a lab's meeting. Its charts are plain boxes, so it needs no script. */
#include "usage/print.h"

#include <time.h>

#include "base/html.h"
#include "base/units.h"

/* CMake turns usage.css into this list of bytes. */
static const unsigned char style[] = {
#include "usage/usage.css.inc"
};

#define COLOURED_USERS 8 /* the others share one more colour */
#define MOST_COLUMNS 100
#define MOST_LABELS 7
#define USERS_LISTED 25
#define IDLERS_LISTED 10

struct column {
    double held_secs[COLOURED_USERS + 1], unobserved_secs;
};

struct columns {
    int64_t start_ms, width_ms;
    size_t count;
    struct column items[MOST_COLUMNS + 2];
};

static void fill_columns(struct pool *pool, const struct usage_sum *sum, struct columns *out)
{
    static const int hours[] = {1, 3, 6, 24, 7 * 24};
    int64_t span_ms = MAX(1, sum->until_ms - sum->since_ms);
    for (size_t i = 0; i < ARRAY_SIZE(hours) && out->width_ms * MOST_COLUMNS < span_ms; i++)
        out->width_ms = hours[i] * HOUR_MS;
    while (out->width_ms * MOST_COLUMNS < span_ms)
        out->width_ms *= 2;
    struct tm local = {0};
    localtime_r(&(time_t){sum->since_ms / 1000}, &local);
    int64_t offset_ms = local.tm_gmtoff / 3600 * HOUR_MS + DAY_MS;
    out->start_ms = sum->since_ms - (sum->since_ms + offset_ms) % MIN(out->width_ms, DAY_MS);
    out->count = (size_t)((sum->until_ms - out->start_ms) / out->width_ms) + 1;

    const usage_rows *users = &sum->rows[BY_USER];
    size_t *colours = pool_alloc(pool, users->count, sizeof *colours);
    FOR_EACH(user, *users)
        colours[user->serial] = MIN((size_t)(user - users->items), COLOURED_USERS);
    FOR_EACH(hour, sum->hours) {
        size_t column = (size_t)(MAX(0, hour->start_ms - out->start_ms) / out->width_ms);
        out->items[MIN(column, out->count - 1)].held_secs[colours[hour->user]] += hour->held_secs;
    }
    FOR_EACH(gap, sum->gaps) {
        for (size_t i = 0; i < out->count; i++) {
            int64_t from_ms = out->start_ms + (int64_t)i * out->width_ms;
            int64_t ms = MIN(gap->to_ms, from_ms + out->width_ms) - MAX(gap->from_ms, from_ms);
            out->items[i].unobserved_secs += (double)MAX(0, ms) / 1000;
        }
    }
}

static double column_secs(const struct usage_sum *sum, const struct columns *columns, size_t i)
{
    int64_t from_ms = columns->start_ms + (int64_t)i * columns->width_ms;
    int64_t ms = MIN(sum->until_ms, from_ms + columns->width_ms) - MAX(sum->since_ms, from_ms);
    return (double)MAX(1000, ms) / 1000;
}

static const char *name_of_colour(const struct usage_sum *sum, size_t colour)
{
    return colour < COLOURED_USERS ? sum->rows[BY_USER].items[colour].key : "others";
}

static void print_column(struct pool *pool, const struct usage_sum *sum,
                         const struct columns *columns, size_t i, double top, FILE *out)
{
    const struct column *column = &columns->items[i];
    int64_t time_ms = columns->start_ms + (int64_t)i * columns->width_ms;
    bool by_hour = columns->width_ms < DAY_MS;
    const char *time =
        usage_time_text(pool, by_hour ? "%b %e %H:%M" : "%b %e", time_ms + (by_hour ? 0 : HOUR_MS));
    double secs = column_secs(sum, columns, i);
    bool has_gap = column->unobserved_secs > 0.1 * secs * (double)sum->nodes.count;
    fprintf(out, "<div class=\"column%s\">", has_gap ? " unobserved" : "");
    for (size_t colour = 0; colour <= COLOURED_USERS; colour++) {
        double gpus = column->held_secs[colour] / secs;
        if (gpus <= 0)
            continue;
        fprintf(out, "<i class=\"c%zu\" style=\"height:%.2f%%\" title=\"", colour,
                100 * gpus / top);
        html_print_text(
            out, pool_printf(pool, "%s, %s: %.2f GPUs", name_of_colour(sum, colour), time, gpus));
        fputs("\"></i>", out);
    }
    size_t label_width = columns->count / MOST_LABELS + 1;
    if (i % label_width == 0 && i + label_width <= columns->count)
        html_print_element(out, "span", time);
    fputs("</div>\n", out);
}

static void print_over_time(struct pool *pool, const struct usage_sum *sum, FILE *out)
{
    struct columns *columns = pool_alloc(pool, 1, sizeof *columns);
    fill_columns(pool, sum, columns);
    double top = 1;
    for (size_t i = 0; i < columns->count; i++) {
        double secs = 0;
        for (size_t colour = 0; colour <= COLOURED_USERS; colour++)
            secs += columns->items[i].held_secs[colour];
        while (secs / column_secs(sum, columns, i) > top * 1.001)
            top *= 2;
    }
    fputs("<section class=\"wide\">\n<h2>GPUs held, on average</h2>\n<div class=\"plot\">\n", out);
    for (int i = 0; i <= 4; i++)
        fprintf(out, "<div class=\"y\" style=\"bottom:%d%%\"><span>%g</span></div>\n", 25 * i,
                top * i / 4);
    for (size_t i = 0; i < columns->count; i++)
        print_column(pool, sum, columns, i, top, out);
    fputs("</div>\n<ul class=\"keys\">\n", out);
    for (size_t colour = 0; colour <= COLOURED_USERS && colour < sum->rows[BY_USER].count;
         colour++) {
        fprintf(out, "<li><i class=\"c%zu\"></i>", colour);
        html_print_element(out, "span", name_of_colour(sum, colour));
    }
    fputs("<li><i class=\"unobserved\"></i><span>unobserved</span>\n</ul>\n</section>\n", out);
}

static void begin_table(const char *title, const char *headings, FILE *out)
{
    fprintf(out, "<section>\n<h2>%s</h2>\n<table>\n<tr>%s</tr>\n", title, headings);
}

static void end_table(size_t shown, size_t count, FILE *out)
{
    fputs("</table>\n", out);
    if (count == 0 || count > shown)
        fprintf(out, count ? "<p>And %zu more.</p>\n" : "<p>None.</p>\n",
                count - MIN(count, shown));
    fputs("</section>\n", out);
}

static void print_hours(struct pool *pool, double secs, FILE *out)
{
    html_print_element(out, "td", usage_number_text(pool, secs / 3600));
}

static void print_held(struct pool *pool, const usage_rows *users, FILE *out)
{
    begin_table("Held against active, in GPU-hours",
                "<th>User<th class=\"bar\"><i class=\"active\"></i> active <i class=\"idle\"></i> "
                "idle<th>Held<th>Active<th>No claim",
                out);
    for (size_t i = 0; i < MIN(users->count, USERS_LISTED); i++) {
        const struct amounts *own = &users->items[i].amounts;
        double scale = 100 / MAX(1e-9, users->items[0].amounts.held_secs);
        fputs("<tr>", out);
        html_print_element(out, "th", users->items[i].key);
        fprintf(out,
                "<td class=\"bar\"><div><i class=\"active\" style=\"width:%.1f%%\"></i>"
                "<i class=\"idle\" style=\"width:%.1f%%\"></i><i class=\"c8\" "
                "style=\"width:%.1f%%\"></i></div></td>",
                own->active_secs * scale, own->idle_secs * scale,
                MAX(0, own->held_secs - own->active_secs - own->idle_secs) * scale);
        print_hours(pool, own->held_secs, out);
        print_hours(pool, own->active_secs, out);
        print_hours(pool, own->unclaimed_secs, out);
    }
    end_table(USERS_LISTED, users->count, out);
}

static int most_idle_first(const void *left, const void *right)
{
    const struct usage_row *a = left, *b = right;
    return COMPARE(b->amounts.idle_secs, a->amounts.idle_secs);
}

static void print_idlers(struct pool *pool, const usage_rows *jobs, FILE *out)
{
    usage_rows idle = {0};
    FOR_EACH(job, *jobs)
        if (job->amounts.idle_secs > 0 && job->amounts.held_secs > 0)
            *LIST_ADD(pool, idle) = *job;
    LIST_SORT(idle, most_idle_first);
    begin_table("Longest idle holders",
                "<th>User<th class=\"text\">Job<th>Idle GPU-hours<th>Of held", out);
    for (size_t i = 0; i < MIN(idle.count, IDLERS_LISTED); i++) {
        const struct amounts *own = &idle.items[i].amounts;
        fputs("<tr>", out);
        html_print_element(out, "th", idle.items[i].user);
        html_print_element(out, "th", idle.items[i].job);
        print_hours(pool, own->idle_secs, out);
        fprintf(out, "<td>%.0f%%</td>\n", 100 * own->idle_secs / own->held_secs);
    }
    end_table(IDLERS_LISTED, idle.count, out);
}

static int longest_wait_first(const void *left, const void *right)
{
    const struct waits *a = &((const struct usage_row *)left)->waits;
    const struct waits *b = &((const struct usage_row *)right)->waits;
    return COMPARE(b->total_ms / b->count, a->total_ms / a->count);
}

static void print_waits(struct pool *pool, const usage_rows *users, FILE *out)
{
    usage_rows waited = {0};
    FOR_EACH(user, *users)
        if (user->waits.count > 0)
            *LIST_ADD(pool, waited) = *user;
    LIST_SORT(waited, longest_wait_first);
    begin_table("Waiting times", "<th>User<th>Starts<th>Mean wait<th>Longest", out);
    for (size_t i = 0; i < MIN(waited.count, IDLERS_LISTED); i++) {
        const struct waits *own = &waited.items[i].waits;
        fputs("<tr>", out);
        html_print_element(out, "th", waited.items[i].key);
        fprintf(out, "<td>%lld</td><td>%s</td><td>%s</td>\n", (long long)own->count,
                duration_text(own->total_ms / own->count).text,
                duration_text(own->longest_ms).text);
    }
    end_table(IDLERS_LISTED, waited.count, out);
}

void usage_print_page(const struct usage_sum *sum, FILE *out)
{
    AUTO_POOL struct pool pool = {0};
    struct amounts all = {0};
    FOR_EACH(user, sum->rows[BY_USER])
        amounts_add(&all, &user->amounts, 1 / 3600.0);
    html_begin_page(out, "GPU use - gpuherd", (struct bytes){(const char *)style, sizeof style});
    html_print_element(out, "h1", "GPU use");
    html_print_element(out, "p", usage_describe_span(&pool, sum));
    html_print_element(
        out, "p",
        pool_printf(
            &pool, "%s GPU-hours were held: %s active, %s idle, and %s with no claim.",
            usage_number_text(&pool, all.held_secs), usage_number_text(&pool, all.active_secs),
            usage_number_text(&pool, all.idle_secs), usage_number_text(&pool, all.unclaimed_secs)));
    fputs("<main>\n", out);
    print_over_time(&pool, sum, out);
    print_held(&pool, &sum->rows[BY_USER], out);
    fputs("<div>\n", out);
    print_idlers(&pool, &sum->rows[BY_JOB], out);
    print_waits(&pool, &sum->rows[BY_USER], out);
    fputs("</div>\n</main>\n<p>Held is claimed or occupied, and a share counts as its fraction. "
          "Active is held "
          "with use above 0. Made by gpuherd " GPUHERD_VERSION ".</p>\n</body>\n</html>\n",
          out);
}
