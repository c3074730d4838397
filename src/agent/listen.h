/* The agent's /metrics and /healthz. */
#pragma once

#include "agent/accountant.h"
#include "agent/counters.h"
#include "net/http_server.h"
#include "types/snapshot.h"
#include "types/worker.h"

/* The agent's latest readings, which it replaces between the loop's callbacks. */
struct agent_view {
    const struct snapshot *snapshot; /* NULL if the last reading failed */
    const worker_list *workers;
    const char *failure; /* why it failed, or NULL */
    bool has_fleet, fleet_connected;
    struct counters *counters;
    struct accountant *accountant; /* or NULL */
};

/* The view must outlive the server. */
int listen_open(struct event_base *loop, const struct address *address, struct agent_view *view,
                struct http_server **out, struct error *err);
