/* The report's charts, as SVG, and the text of their figures. */
#pragma once

#include <stdio.h>

#include "base/units.h"
#include "report/recording.h"

enum quantity {
    IN_CORES,
    IN_GPUS,
    IN_BYTES,
    IN_BYTES_PER_SEC
};

/* "1.25 cores", "39.5 GiB", "120 MiB/s". */
struct short_text quantity_text(enum quantity quantity, double value);

void chart_print_all(const struct recording *recording, FILE *out);

#define COMPARED_LIMIT 8

/* One trace for each run, whose timelines must have slots of one width and number. */
void chart_print_compared(const struct recording *const *runs, const string_list *labels,
                          FILE *out);
