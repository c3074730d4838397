/* What `borrow` runs and whom it notifies, and how a config.env file is turned into that. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "base/list.h"
#include "service/env_file.h"
#include "service/service.h"

struct borrow_plan {
    /* Its environment has the LD_ variables, which could break gpuherd's own programs. */
    struct service_spec service;

    /* The other variables, as "NAME=value". `borrow` sets them too: they may limit its GPUs. */
    string_list environment;

    /* Each may be NULL, or 0. */
    const char *ntfy_url, *ntfy_token;
    const char *public_address; /* for messages */
    int64_t poll_interval_ms;
};

/* Reads the file that --env-file names. The file is never run as a script. */
int plan_from_env_file(struct pool *pool, const char *path, struct borrow_plan *out,
                       struct error *err);

/* The same from parsed settings. It prints nothing, and adds to the file's warnings. */
int plan_from_settings(struct pool *pool, struct env_file *file, struct borrow_plan *out,
                       struct error *err);

/* Whether a sidecar is a tunnel that would publish a model server with no API key. */
bool plan_exposes_open_server(const struct borrow_plan *plan);

/* For --dry-run. */
void plan_print(const struct borrow_plan *plan, FILE *out);
