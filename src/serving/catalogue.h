/* models.ini: the servers that may be started on this machine. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/list.h"

#define MODEL_NAME_LIMIT 256 /* bytes */
#define CATALOGUE_LIMIT 128  /* models */
#define ALIAS_LIMIT 16       /* of one model */
#define REPLICA_LIMIT 64     /* of one model on one machine */

struct catalogue_entry {
    const char *name;
    string_list aliases;
    string_list command; /* with {host} and {port} still in it */
    const char *health_path;
    int64_t memory_bytes; /* or WHOLE_GPU */
    bool learns_memory;
    int gpus, min_replicas, max_replicas, parallel;
    int64_t idle_ms, start_timeout_ms;
    bool borrows, resumes;
    uint64_t version; /* changes with whatever a running replica cannot take on */
};

typedef LIST_OF(struct catalogue_entry) catalogue;

int catalogue_read(struct pool *pool, const char *path, catalogue *out, struct error *err);

/* The user's models.ini if there is one, else the machine's, which need not exist. */
NEVER_NULL const char *catalogue_default_path(struct pool *pool);

/* The words to run. Nothing but the catalogue and these two goes into them. */
string_list catalogue_command(struct pool *pool, const struct catalogue_entry *entry,
                              const char *host, int port);
