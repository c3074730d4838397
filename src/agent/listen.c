#include "agent/listen.h"

#include "agent/metrics.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "net/exposition.h"

static const char *reading_failure(const struct agent_view *view)
{
    if (view->failure)
        return view->failure;
    return view->snapshot ? NULL : "the machine has not been read yet";
}

/* 200 even after a failed reading, so that a broken driver does not look like a dead machine. */
static void answer_metrics(const struct agent_view *view, struct http_request *request)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = must_have(open_memstream(&text, &size));
    struct reading connected = view->has_fleet ? reading_of(view->fleet_connected) : UNKNOWN;
    metrics_print_agent(!reading_failure(view), connected, out);
    struct totals totals = counters_totals(view->counters);
    metrics_print_totals(&totals, out);
    if (view->accountant)
        metrics_print_account(view->accountant, out);
    metrics_print(view->snapshot, view->workers, out);
    fclose(out);
    http_respond(request, 200, EXPOSITION_TYPE, "", (struct bytes){text, size});
}

static void answer_line(void *view, struct http_request *request, int status, const char *line)
{
    (void)view;
    AUTO_POOL struct pool pool = {0};
    http_respond(request, status, "text/plain; charset=utf-8",
                 status == 405 ? "Allow: GET, HEAD\r\n" : "",
                 bytes_of_text(pool_printf(&pool, "%s\n", text_printable(&pool, line))));
}

static void answer(void *state, struct http_request *request)
{
    const struct agent_view *view = state;
    const char *failure = reading_failure(view);
    if (!failure && view->has_fleet && !view->fleet_connected)
        failure = "not connected to the fleet's server";
    bool wants_metrics = text_equal(request->path, "/metrics");
    if (!wants_metrics && !text_equal(request->path, "/healthz"))
        answer_line(state, request, 404, "gpuherd serves /metrics and /healthz");
    else if (!text_equal(request->method, "GET") && !text_equal(request->method, "HEAD"))
        answer_line(state, request, 405, "use GET or HEAD");
    else if (wants_metrics)
        answer_metrics(view, request);
    else
        answer_line(state, request, failure ? 503 : 200, failure ? failure : "ok");
}

int listen_open(struct event_base *loop, const struct address *address, struct agent_view *view,
                struct http_server **out, struct error *err)
{
    struct http_limits limits = {
        .head_bytes = 8 * KIB,
        .large_head_status = 400,
        .body_bytes = 8 * KIB,
        .all_body_bytes = SIZE_MAX,
        .connections = 128,
        .head_ms = 5000,
        .body_bytes_per_sec = SIZE_MAX,
        .stall_ms = 5000,
    };
    struct http_handler handler = {.owner = view, .on_request = answer, .on_refusal = answer_line};
    int result = http_server_open(loop, address, handler, limits, out, err);
    if (result < 0)
        return result;
    struct address bound = http_server_address(*out);
    log_say("serving http://%s/metrics", address_text(&bound).with_port);
    return 0;
}
