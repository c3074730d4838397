/* Whether a record still stands. No record needs tidying up after: it ends with its process. */
#pragma once

#include "ledger/codec.h"

#define HOST_PID_NAMESPACE 0xEFFFFFFCU /* PROC_PID_INIT_INO, fixed in the kernel */

struct identity {
    struct origin origin;
    pid_t pid;
    uint64_t start_ticks;
};

/* Who and where this process is. */
const struct identity *life_self(void);

/* Takes the lock by which other PID namespaces see that the record's process lives. */
int life_hold(int record_fd);

/* Also sets `foreign` and `stopped`, and gives a dead tracker's claim its job's PID. */
bool life_stands(int record_fd, const struct origin *origin, struct record *record);

/* Whether a record that does not stand has surely ended, and may be removed. */
bool life_is_conclusive(const struct origin *origin);
