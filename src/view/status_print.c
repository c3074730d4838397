#include "view/status.h"

#include "view/status_table.h"

static void print_section(const struct status_page *page, const char *title, struct table table)
{
    if (table.cells.count == 0)
        return;
    fputc('\n', page->terminal.out);
    if (title)
        terminal_say(&page->terminal, COLOUR_BOLD, title);
    table_print(&table, &page->terminal);
}

static void print_remarks(const struct status_page *page)
{
    bool first = true;
    FOR_EACH(view, page->snapshot->gpus) {
        const char *remark = status_remark(page->pool, view);
        if (!remark)
            continue;
        fputs(first ? "\n" : "", page->terminal.out);
        first = false;
        terminal_say(&page->terminal, status_state_colour(view->state), remark);
    }
}

void status_print(const struct snapshot *snapshot, FILE *out)
{
    AUTO_POOL struct pool pool = {0};
    struct terminal terminal = terminal_of(out);
    struct status_page page = {snapshot, terminal, &pool, terminal.width < WIDE_TERMINAL ? 10 : 16};
    process_rows processes = status_list_processes(&page);
    terminal_say(&terminal, COLOUR_BOLD, status_heading(&page));
    print_section(&page, NULL, status_gpu_table(&page));
    print_remarks(&page);
    print_section(&page, "Processes", status_process_table(&page, &processes));
    print_section(&page, "Claims", status_claim_table(&page));
    print_section(&page, "Queue", status_queue_table(&page));
}
