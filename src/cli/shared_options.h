/* Options that several commands have. */
#pragma once

#include "cli/args.h"
#include "run/seeker.h"

extern const struct option_spec driver_options[], selection_options[];

/* What those two tables say, with their conflicts settled or refused. */
int wish_from_args(const struct args *args, struct wish *out, struct error *err);
