/* Messages from one thread to another, in order. The sender never waits for the receiver. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* The first member of a message, which the receiver owns. */
struct mail {
    struct mail *next;
};

struct mailbox {
    int fd; /* readable while there may be messages */
    pthread_mutex_t lock;
    struct mail *first, *last;
};

/* False, with errno, on failure. */
bool mailbox_open(struct mailbox *mailbox);
void mailbox_post(struct mailbox *mailbox, struct mail *mail);

/* All that have come, oldest first. */
struct mail *mailbox_take(struct mailbox *mailbox);
