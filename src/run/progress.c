#include "run/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define TICK_MS 1000
#define LOG_EVERY_MS 600000
#define ERASE_LINE "\r\033[K"

/* A job in the background must not write over the shell's prompt. */
static bool owns_terminal(void)
{
    return tcgetpgrp(STDERR_FILENO) == getpgrp();
}

struct progress progress_start(bool quiet)
{
    return (struct progress){
        .quiet = quiet,
        .on_terminal = !quiet && owns_terminal() && !text_equal(getenv("TERM"), "dumb"),
        .started_ms = clock_now_ms(),
    };
}

void progress_end(struct progress *progress)
{
    if (progress->on_terminal && progress->shown_place && owns_terminal())
        fputs(ERASE_LINE, stderr);
}

void progress_note(struct progress *progress, const struct selection *selection)
{
    progress->attempts++;
    progress->place = selection->place;
    progress->queue_length = selection->queue_length;
    progress->needed = selection->needed;
    progress->idle_gpus = 0;
    FOR_EACH(assessment, selection->assessments)
        progress->idle_gpus += assessment->room.state == GPU_IDLE;
}

/* A line that wrapped could not be written over. */
static int line_width(void)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    return size.ws_col > 1 ? size.ws_col - 1 : 79;
}

void progress_show(struct progress *progress)
{
    int64_t now_ms = clock_now_ms();
    bool is_news =
        progress->place != progress->shown_place || now_ms >= progress->shown_ms + LOG_EVERY_MS;
    if (progress->quiet || (!progress->on_terminal && !is_news))
        return;
    progress->shown_ms = now_ms;
    progress->shown_place = progress->place;

    AUTO_POOL struct pool pool = {0};
    int64_t waited_ms = (now_ms - progress->started_ms) / 1000 * 1000;
    const char *line = pool_printf(
        &pool, "waiting for %zu GPU%s: place %zu of %zu, attempt %zu, waited %s, %zu idle",
        progress->needed, text_plural(progress->needed), progress->place, progress->queue_length,
        progress->attempts, waited_ms ? duration_text(waited_ms).text : "0s", progress->idle_gpus);
    if (!progress->on_terminal)
        log_say("%s", line);
    else if (owns_terminal())
        fprintf(stderr, ERASE_LINE "%.*s", line_width(), pool_printf(&pool, "gpuherd: %s", line));
}

int64_t progress_next_ms(const struct progress *progress)
{
    return progress->on_terminal ? progress->shown_ms + TICK_MS : NO_DEADLINE;
}
