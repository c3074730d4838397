#include "view/table.h"

#include <string.h>

#include "base/text.h"

#define GAP "  "
#define HIDDEN 0 /* as a column's width */

void table_add(struct table *table, const char *bytes, const char *colour)
{
    *LIST_ADD(table->pool, table->cells) =
        (struct table_cell){bytes ? text_printable(table->pool, bytes) : NULL, colour};
}

static size_t natural_width(const struct table *table, size_t column)
{
    size_t width = 0;
    for (size_t i = column; i < table->cells.count; i += table->column_count)
        if (table->cells.items[i].text)
            width = MAX(width, terminal_text_width(table->cells.items[i].text));
    if (width == 0 && table->columns[column].optional)
        return HIDDEN;
    return MAX(MAX(width, 1), strlen(table->columns[column].title));
}

static size_t least_width(const struct table_column *column, size_t width)
{
    return column->least_width > 0 ? MIN(width, column->least_width) : width;
}

static size_t total_width(const struct table *table, const size_t *widths, bool when_cut)
{
    size_t total = 0;
    for (size_t i = 0; i < table->column_count; i++)
        if (widths[i] != HIDDEN)
            total += (total > 0 ? strlen(GAP) : 0) +
                     (when_cut ? least_width(&table->columns[i], widths[i]) : widths[i]);
    return total;
}

static bool hide_one(const struct table *table, size_t *widths)
{
    size_t chosen = 0;
    int highest = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        if (widths[i] != HIDDEN && table->columns[i].dispensable > highest) {
            highest = table->columns[i].dispensable;
            chosen = i;
        }
    }
    if (highest > 0)
        widths[chosen] = HIDDEN;
    return highest > 0;
}

/* Takes one from the widest column that can spare it, or if `forced` from the widest of all. */
static bool narrow_one(const struct table *table, size_t *widths, bool forced)
{
    size_t *widest = NULL;
    for (size_t i = 0; i < table->column_count; i++)
        if (widths[i] > (forced ? 1 : least_width(&table->columns[i], widths[i])) &&
            (!widest || widths[i] >= *widest))
            widest = &widths[i];
    if (widest)
        --*widest;
    return widest != NULL;
}

size_t *table_fit(const struct table *table, size_t room)
{
    size_t *widths = pool_alloc(table->pool, table->column_count, sizeof *widths);
    for (size_t i = 0; i < table->column_count; i++) {
        size_t width = natural_width(table, i);
        widths[i] = MIN(width, room);
    }
    while (total_width(table, widths, true) > room)
        if (!hide_one(table, widths))
            break;
    while (total_width(table, widths, false) > room)
        if (!narrow_one(table, widths, false) && !narrow_one(table, widths, true))
            break;
    return widths;
}

static void print_row(const struct table *table, const struct terminal *terminal,
                      const size_t *widths, const struct table_cell *cells)
{
    size_t blanks = 0; /* owed to the next text, so that no line ends in them */
    for (size_t i = 0; i < table->column_count; i++) {
        if (widths[i] == HIDDEN)
            continue;
        const struct table_column *column = &table->columns[i];
        const char *colour = !terminal->colour ? NULL
                             : cells[i].text   ? cells[i].colour
                                               : COLOUR_DIM;
        const char *text = terminal_cut(terminal, table->pool, cells[i].text ? cells[i].text : "-",
                                        widths[i], column->keep_end);
        size_t padding = widths[i] - MIN(widths[i], terminal_text_width(text));
        blanks += column->right ? padding : 0;
        if (*text) {
            fprintf(terminal->out, "%*s%s%s%s", (int)blanks, "", colour ? colour : "", text,
                    colour ? COLOUR_RESET : "");
            blanks = 0;
        }
        blanks += (column->right ? 0 : padding) + strlen(GAP);
    }
    fputc('\n', terminal->out);
}

void table_print(const struct table *table, const struct terminal *terminal)
{
    if (table->cells.count == 0)
        return;
    const size_t *widths = table_fit(table, terminal->width);
    struct table_cell *titles = pool_alloc(table->pool, table->column_count, sizeof *titles);
    for (size_t i = 0; i < table->column_count; i++)
        titles[i] = (struct table_cell){table->columns[i].title, COLOUR_DIM};
    print_row(table, terminal, widths, titles);
    for (size_t i = 0; i < table->cells.count; i += table->column_count)
        print_row(table, terminal, widths, &table->cells.items[i]);
}
