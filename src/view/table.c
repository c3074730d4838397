#include "view/table.h"

#include <libsmartcols.h>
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

/* libsmartcols can cut too, but leaves no mark, hides no column, and differs between versions. */
static size_t *fit_columns(const struct table *table, size_t room)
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

static void fill_cell(struct libscols_cell *cell, const char *text, const char *colour)
{
    scols_cell_set_data(cell, text);
    if (colour)
        scols_cell_set_color(cell, colour);
}

static void add_columns(const struct table *table, const struct terminal *terminal,
                        const size_t *widths, struct libscols_table *layout)
{
    for (size_t i = 0; i < table->column_count; i++) {
        const struct table_column *column = &table->columns[i];
        int flags = (column->right ? SCOLS_FL_RIGHT : 0) | (widths[i] ? 0 : SCOLS_FL_HIDDEN);
        struct libscols_column *added = must_have(scols_table_new_column(layout, " ", 0, flags));
        fill_cell(scols_column_get_header(added),
                  terminal_cut(terminal, table->pool, column->title, widths[i], false), COLOUR_DIM);
    }
}

static void add_rows(const struct table *table, const struct terminal *terminal,
                     const size_t *widths, struct libscols_table *layout)
{
    struct libscols_line *line = NULL;
    FOR_EACH(cell, table->cells) {
        size_t i = (size_t)(cell - table->cells.items) % table->column_count;
        if (i == 0)
            line = must_have(scols_table_new_line(layout, NULL));
        const char *text = terminal_cut(terminal, table->pool, cell->text ? cell->text : "-",
                                        widths[i], table->columns[i].keep_end);
        fill_cell(scols_line_get_cell(line, i), text, cell->text ? cell->colour : COLOUR_DIM);
    }
}

void table_print(const struct table *table, const struct terminal *terminal)
{
    const size_t *widths = fit_columns(table, terminal->width);
    struct libscols_table *layout = must_have(scols_new_table());
    scols_table_set_stream(layout, terminal->out);
    scols_table_set_termforce(layout, SCOLS_TERMFORCE_NEVER);
    scols_table_set_column_separator(layout, GAP);
    scols_table_enable_colors(layout, terminal->colour);
    scols_table_enable_noencoding(layout, true);
    add_columns(table, terminal, widths, layout);
    add_rows(table, terminal, widths, layout);
    scols_print_table(layout);
    scols_unref_table(layout);
}
