/* One request on its way to a claim. */
#pragma once

#include "gpu/gpu.h"
#include "ledger/ledger.h"
#include "net/ntfy.h"
#include "run/sizing.h"

/* A claim that ends after a time or with another process, and not with this one. */
struct reservation {
    int64_t duration_ms;
    pid_t pid;
    uint64_t start_ticks;
    const char *note;
};

/* A request as the user put it, before anything is known of the machine. */
struct wish {
    struct request request; /* without its lists of GPUs */
    string_list gpu_names;  /* from --gpu */
    bool memory_by_default; /* the user named no amount */
    struct sizer sizer;
    const char *command;
    const char *lease; /* the ID of one to take over, which then decides the request; or NULL */
    struct reservation reservation; /* zeroed for a command's own claim */
    struct ntfy_target ntfy;        /* whom to tell that a wait is over, if it has a URL */

    bool wait, quiet, pin;
    int64_t timeout_ms; /* or NO_DEADLINE */
    int64_t poll_interval_ms, driver_timeout_ms;
};

/* How long a GPU stays kept for a waiter after a claim's end, whatever is still in its memory. */
#define SETTLE_MS 1000

struct claim_watch {
    size_t claim_count;
    int64_t settled_ms;
};

struct seeker {
    const struct wish *wish;
    struct pool pool;
    struct record ticket; /* its place in the queue, and the pattern of its claim */
    int ticket_fd, bell;  /* open while it waits */
    bool claimed, warned_of_delay;

    /* The last reading of the GPUs. */
    struct gpu_driver *driver;
    unsigned details;
    struct pool gpu_pool;
    gpu_list gpus;
    struct estimate estimate;                /* from the wish's sizer, at the same time */
    LIST_OF(struct claim_watch) claims_seen; /* one for each GPU */

    /* The last reading of the ledger, and the decision made from both. */
    struct pool look_pool;
    struct records records;
    struct request request;
    struct selection selection;
};

#define AUTO_SEEKER __attribute__((cleanup(seeker_close)))

/* Starts the driver and reads the GPUs. The seeker needs closing even if this fails. */
int seeker_open(struct seeker *seeker, const struct wish *wish, struct error *err);

/* Leaves the queue and the driver. A claim stays for as long as the process. */
void seeker_close(struct seeker *seeker);

int seeker_read_gpus(struct seeker *seeker, struct error *err);

/* Decides from the last readings. */
int seeker_decide(struct seeker *seeker, struct error *err);

/* Reads the ledger and decides, changing nothing. */
int seeker_look(struct seeker *seeker, struct error *err);

/* Decides under the lock: claims what was picked, or else joins the queue if it may wait. */
int seeker_try(struct seeker *seeker, struct error *err);

/* Its own record in the last reading of the ledger, or NULL if it is not in the queue. */
const struct record *seeker_in_queue(const struct seeker *seeker);

/* Whether it is missing from the queue, or stands there with outdated GPUs or an outdated size. */
bool seeker_needs_ticket(struct seeker *seeker);
