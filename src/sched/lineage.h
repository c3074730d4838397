/* How claims nest. */
#pragma once

#include "types/record.h"

const struct record *record_find(const record_list *list, const char *id);

/* The reservation of that user, with this ID or name, that idle-reserve has ended; or NULL. */
const struct record *record_find_given_way(const struct records *records, const char *id,
                                           uid_t uid);

/* Points the record at its innermost live ancestor, and at what it renews: its own user's. */
void lineage_link(const record_list *claims, struct record *record);

/* Drops leases that were taken over, sorts the claims by age, and links them and the waiters. */
void lineage_link_all(struct pool *pool, struct records *records);

/*
 * The ancestors of a request made beneath the claim `id`, which may be NULL. If that claim is gone,
 * `outer`, which may be NULL too, names those above it with commas between.
 */
string_list lineage_beneath(struct pool *pool, const record_list *claims, const char *id,
                            const char *outer);
