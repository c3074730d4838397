#include "agent/request_handler.h"

#include <sys/eventfd.h>

#include "base/text.h"
#include "claim/lease.h"

static const char *place(struct request_handler *handler, struct pool *pool, const char *id,
                         const struct place_request *request)
{
    struct error err;
    struct placement placement;
    struct node_identity self = handler->self;
    struct lease_grantor grantor = {
        .borrow_only = self.borrow_only,
        .asker_is_remote = !address_is_loopback(self.address) &&
                           !(self.network && text_equal(request->network, self.network)),
    };
    if (lease_grant_observed(handler->parts->observer, grantor, request, id, pool, &placement,
                             &err) < 0)
        return message_encode_outcome(pool, err.text);
    counters_add_answer(&handler->parts->counters, &placement);
    /* A new offer sends the next client elsewhere, and spares it a refusal. */
    if (request->share && placement.action == PLACE_USE && placement.lease) {
        atomic_store(&handler->offer_due, true);
        eventfd_write(handler->wakeup_fd, 1);
    }
    placement.node = self.node;
    placement.address = placement.address ? placement.address : self.address;
    return message_encode_answer(pool, &placement);
}

/* Sends one "hello" back, so that the other agent warns too. */
static void on_hello(struct request_handler *handler, const char *instance)
{
    if (text_equal(instance, handler->instance) ||
        clock_now_ms() < handler->next_duplicate_warning_ms)
        return;
    log_warn("another agent uses the node name %s: give each its own with --node",
             handler->self.node);
    handler->next_duplicate_warning_ms = clock_now_ms() + WARN_LIMIT_PERIOD_MS;
    atomic_store(&handler->hello_due, true);
}

static const char *answer(struct request_handler *handler, struct pool *pool, const char *verb,
                          struct bytes message)
{
    struct error err;
    struct place_request request;
    const char *id = NULL;
    if (text_equal(verb, ORDER_VERB))
        return launcher_answer(handler->parts->launcher, pool, message);
    bool placing = text_equal(verb, "place");
    int result = message_decode_request(pool, message, &id, placing ? &request : NULL, &err);
    if (result == 0 && placing)
        return place(handler, pool, id, &request);
    if (result == 0 && text_equal(verb, "release")) {
        int stood = lease_release(id, &err);
        return stood < 0 ? message_encode_outcome(pool, err.text)
                         : message_encode_release(pool, stood);
    }
    if (result == 0 && text_equal(verb, "hello")) {
        on_hello(handler, id);
        return NULL;
    }
    const char *why = result < 0 ? err.text : "an agent does no such thing";
    warn_limit_skipping(&handler->warnings, "a request to", verb, why);
    return message_encode_outcome(pool, pool_printf(pool, "the request was skipped: %s", why));
}

const char *request_handler_answer(void *state, struct pool *pool, const char *verb,
                                   struct bytes message)
{
    struct request_handler *handler = state;
    pthread_mutex_lock(&handler->lock);
    const char *reply = answer(handler, pool, verb, message);
    pthread_mutex_unlock(&handler->lock);
    return reply;
}
