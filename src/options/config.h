/* The layers beneath the flags: variables, the user's file and the system's. */
#pragma once

#include "options/args.h"

#define SYSTEM_FOLDER "/etc/gpuherd"

int config_read(struct args *args, struct error *err);

/* One of the machine's files: in $GPUHERD_CONFIG_DIR, else in /etc/gpuherd. */
NEVER_NULL const char *config_machine_path(struct pool *pool, const char *name);

/* One file, of which only the command's own section is applied. */
int config_read_file(struct args *args, const char *path, enum layer layer, struct error *err);
