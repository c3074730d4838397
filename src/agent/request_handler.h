/* Handles the messages that an agent is sent. None can name a command to run. */
#pragma once

#include <pthread.h>

#include "agent/agent.h"
#include "fleet/message.h"
#include "fleet/warn_limit.h"

struct request_handler {
    struct node_identity self;
    struct agent_parts *parts;
    const char *instance; /* an ID of this process, by which it knows its own "hello" */
    atomic_bool hello_due, offer_due;
    int wakeup_fd; /* an eventfd, written when an offer is due */

    pthread_mutex_t lock; /* the threads of an old and a new connection may overlap */
    struct warn_limit warnings;
    int64_t next_duplicate_warning_ms;
};

/* The reply to a message, or NULL. `state` is the handler. */
const char *request_handler_answer(void *state, struct pool *pool, const char *verb,
                                   struct bytes message);
