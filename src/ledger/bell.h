/*
 * Waking waiters and borrowers without signalling them. Each listens on an abstract socket named
 * after its record, and whoever changes the ledger rings. A ring says only "look again", so anybody
 * may send one. (inotify would do, but a user has just 128 instances, and closing one takes
 * milliseconds.)
 */
#pragma once

#include "types/record.h"

/* A descriptor that turns readable when rung, or a negative errno. */
int bell_open(const char *id);
void bell_drain(int bell);
void bell_ring(const char *id);

/* Rings the waiters that need to hear of a change, but not the one that has `left` (or NULL). */
void bell_ring_waiters(const struct records *records, const char *left);

/*
 * Sleeps until the bell rings, one of the records ends or the deadline comes. Returns whether it
 * was woken early.
 */
bool bell_wait(int bell, const record_refs *watched, int64_t deadline_ms);

/* Rings the borrowers, and waits until their claims are gone. Returns those that still stand. */
record_refs bell_evict(struct pool *pool, const record_refs *borrowers, int64_t deadline_ms);
