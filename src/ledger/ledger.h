/* The folder in which all users of a machine keep their claims and their places in the queue. */
#pragma once

#include <signal.h>

#include "base/error.h"
#include "types/record.h"

#define LEDGER_IN_RUN "/run/gpuherd"
#define LEDGER_IN_TMP "/tmp/gpuherd"

/* $GPUHERD_STATE_DIR, else the first of those if it exists, else the second. */
const char *ledger_path(void);

/* Reads without locking or writing. A ledger that does not exist is an empty one. */
int ledger_read(struct pool *pool, struct records *out, struct error *err);

/* How many claims stand in another ledger. */
size_t ledger_count_claims(const char *path);

/* Warns of what was passed over, in a few lines however much there is. */
void ledger_warn(const struct records *records);

/* Looks again at one record that was read earlier. */
bool ledger_still_stands(const struct record *record);
bool ledger_still_waits(const struct record *waiter); /* and has not been stopped */

/* The right to add records, and the ledger as it stands meanwhile. */
struct ledger_lock {
    bool held;
    int dir;
    sigset_t signal_mask;
    struct records records;
};

#define AUTO_UNLOCK __attribute__((cleanup(ledger_unlock)))

/* Makes the folder if need be. Gives up with -EBUSY if the lock's holder is stuck. */
int ledger_lock(struct pool *pool, struct ledger_lock *lock, struct error *err);
void ledger_unlock(struct ledger_lock *lock);

/*
 * The same without the lock, for a hold, which nobody may be able to keep out. Its writer reads
 * the ledger afterwards, as a borrower does after writing its claim, so one sees the other. An add
 * can then fail with -ENOENT, if the lock's holder has cleared the draft away.
 */
int ledger_barge_in(struct pool *pool, struct ledger_lock *lock, struct error *err);

const char *ledger_new_id(struct pool *pool);
bool ledger_id_is_sound(const char *id);

/* Makes the record end with this process. */
void ledger_bind_to_self(struct record *record);

/*
 * Writes the record, and clears away the caller's own ended ones. Returns a descriptor that the
 * record's process must keep open: only that of a job's claim outlives exec.
 */
int ledger_add(struct ledger_lock *lock, const struct record *record, struct error *err);

/* Names the job in this process's own claim, so that the claim lasts while either of them lives. */
int ledger_name_job(const char *id, pid_t job, struct error *err);

/* Needs no lock. A record that is gone already is no failure. */
int ledger_remove(const struct record *record, struct error *err);
