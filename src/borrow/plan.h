/* What `borrow` runs. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/list.h"
#include "borrow/env_file.h"

struct service_plan {
    string_list command;
    LIST_OF(string_list) sidecars;
    string_list environment; /* "NAME=value", for the service and its sidecars */

    /* The same, of LD_ variables. They would keep gpuherd's own programs from starting. */
    string_list loader_environment;

    /* Each may be NULL, or 0. */
    const char *health_url, *ntfy_url, *ntfy_token;
    const char *public_address; /* for messages */
    int64_t poll_interval_ms;
};

/* Reads a watchdog's settings. The file is never run as a script. */
int plan_from_env_file(struct pool *pool, const char *path, struct service_plan *out,
                       struct error *err);

/* The same from parsed settings. It prints nothing, and adds to the file's warnings. */
int plan_from_settings(struct pool *pool, struct env_file *file, struct service_plan *out,
                       struct error *err);

/* Whether a sidecar is a tunnel that would publish a model server with no API key. */
bool plan_exposes_open_server(const struct service_plan *plan);
