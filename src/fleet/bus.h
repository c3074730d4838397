/*
 * A connection to the fleet's NATS server. Every call is bounded in time. A connection that has
 * failed stays so: nothing is queued to be sent late, and its owner decides whether to try again.
 */
#pragma once

#include "fleet/message.h"
#include "fleet/target.h"

#define OFFER_KEY "offer."
#define NODE_KEY "node."

struct bus;

#define AUTO_BUS __attribute__((cleanup(bus_close)))

/* Reads the files of the target, which must outlive the bus. Talks to nobody yet. */
int bus_open(const struct target *target, const char *name, struct bus **out, struct error *err);
void bus_close(struct bus **bus);

int bus_connect(struct bus *bus, struct error *err);
void bus_disconnect(struct bus *bus);

/* Returns once the server has had all that was sent. */
int bus_flush(struct bus *bus, struct error *err);

/* Messages to a node's agent, on the subject gpuherd.VERB.NODE. */
int bus_tell(struct bus *bus, const char *verb, const char *node, const char *text,
             struct error *err);

/* -ESRCH if no agent is there, and -ETIMEDOUT if it is silent while the server is not. */
int bus_ask(struct bus *bus, const char *verb, const char *node, const char *text,
            int64_t timeout_ms, struct pool *pool, struct bytes *answer, struct error *err);

/* Hears a node's messages in order, on a thread of the connection. A reply may be NULL. */
struct bus_server {
    const char *(*answer)(void *state, struct pool *pool, const char *verb, struct bytes message);
    void *state;
};

/* The server must last as long as the process: a call to it may outlive the connection. */
int bus_serve(struct bus *bus, const char *node, struct bus_server *server, struct error *err);

/* The board is where heartbeats stand until they expire. An agent makes it if it is not there. */
int bus_join_board(struct bus *bus, struct error *err);

/* NULL takes the heartbeat down. -EMSGSIZE leaves the connection sound. */
int bus_post(struct bus *bus, const char *prefix, const char *node, const char *text,
             struct error *err);

/* An object of the heartbeats under a prefix, by node. Faulty ones are skipped with a warning. */
int bus_read_board(struct bus *bus, const char *prefix, heartbeat_decoder *decode, json_t **out,
                   struct error *err);
