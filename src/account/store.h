/* The account's folder: a file for each node and day, and a lock for each node. */
#pragma once

#include "account/day.h"

#define ACCOUNT_FOLDER "/var/lib/gpuherd/usage"

/* The named one, or else the default if the caller can write there, or else NULL. */
const char *account_folder_to_keep(const char *named);

struct day_file {
    const char *node;
    int64_t start_ms;
    bool is_latest; /* of its node */
};

typedef LIST_OF(struct day_file) day_files;

/* By node, and then by day. */
int account_list_days(struct pool *pool, const char *folder, day_files *out, struct error *err);

NEVER_NULL const char *account_day_path(struct pool *pool, const char *folder,
                                        struct day_file file);

/* The day's pool needs clearing even if this fails. */
int account_load_day(const char *folder, struct day_file file, struct account_day *out,
                     struct error *err);
int account_save_day(const char *folder, const char *node, const struct account_day *day,
                     struct error *err);

/* Makes the folder if need be, and gives a descriptor that keeps a second agent out. */
int account_lock(const char *folder, const char *node, struct error *err);
bool account_is_locked(const char *folder, const char *node);
