/* The parts that `status` prints once and `top` keeps on the screen. */
#pragma once

#include "types/snapshot.h"
#include "view/table.h"

#define WIDE_TERMINAL 100

/* What every part is made with. */
struct status_page {
    const struct snapshot *snapshot;
    struct terminal terminal;
    struct pool *pool;
    size_t bar_cells;
};

struct process_row {
    const struct gpu *gpu;
    const struct gpu_process *process;
};

typedef LIST_OF(struct process_row) process_rows;

NEVER_NULL const char *status_heading(const struct status_page *page);
NEVER_NULL const char *status_state_colour(enum gpu_state state);

/* Explains a state that the tables alone would leave a puzzle, or gives NULL. */
const char *status_remark(struct pool *pool, const struct gpu_view *view);

/* By GPU, and then in the driver's order. */
process_rows status_list_processes(const struct status_page *page);

/* In all but the queue, a row's first cell holds the indices of its GPUs, joined by commas. */
struct table status_gpu_table(const struct status_page *page);
struct table status_process_table(const struct status_page *page, const process_rows *rows);
struct table status_claim_table(const struct status_page *page);
struct table status_queue_table(const struct status_page *page);
