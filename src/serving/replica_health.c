#include "serving/replica_health.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "sys/sockets.h"

/* Clients wait for a replica that loads, so it is asked often. */
#define LOADING_PROBE_MS 10
#define SLOW_LOAD_MS 5000
#define SLOW_LOADING_PROBE_MS 30
#define QUEUED_PROBE_MS 30
#define READY_PROBE_MS 2000
#define PROBE_TIMEOUT_MS 5000
#define NAMES_TIMEOUT_MS 1000
#define WRONG_PATH_MS 5000

/* A server with all its threads at work may not answer its health check, so that earns it time. */
#define HUNG_MS 10000
#define HUNG_AT_WORK_MS 120000

#define STATUS_TIMED_OUT (-3)

/* Another user could take the port while the server loads, and would then be sent the prompts. */
static bool find_socket(struct replica *replica, const char **failure)
{
    AUTO_POOL struct pool pool = {0};
    listening_sockets sockets;
    if (!sockets_list_listening(&pool, &sockets))
        return true;
    const char *host = NULL;
    FOR_EACH(socket, sockets) {
        if (socket->port != replica->port)
            continue;
        if (socket->uid != geteuid() && socket->uid != 0)
            *failure =
                pool_printf(&replica->pool, "another user has taken its port %d", replica->port);
        if (address_is_wildcard(socket->address) || text_equal(socket->address, replica->host))
            host = replica->host;
        else if (!host)
            host = socket->address;
    }
    if (host && host != replica->host)
        replica->host = pool_strdup(&replica->pool, host);
    return host && !*failure;
}

static bool is_listed_as(const char *id, const char *name)
{
    const char *rest = text_after(id, name);
    return rest && (!*rest || text_equal(rest, ":latest")); /* as Ollama lists a name with no tag */
}

/* Those of its names that it lists, else the first that it lists of its own. */
static void learn_names(struct replica *replica)
{
    struct bytes body = buffer_bytes(&replica->probe.body);
    AUTO_JSON json_t *list = json_loadb(body.data, body.size, 0, NULL);
    const json_t *models = json_object_get(list, "data");
    const char *own = NULL;
    size_t own_count = 0;
    FOR_EACH(name, replica->names) {
        for (size_t i = 0; i < json_array_size(models); i++) {
            const char *id = json_string_value(json_object_get(json_array_get(models, i), "id"));
            if (id && is_listed_as(id, *name))
                strings_add(&replica->pool, &replica->known_as, *name);
        }
    }
    /* vLLM lists each of its names, and then its adapters, which have a parent. */
    const json_t *root = json_object_get(json_array_get(models, 0), "root");
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i);
        own = own ? own : json_get_text(&replica->pool, model, "id");
        own_count += i == 0 || !(json_equal(json_object_get(model, "root"), root) ||
                                 json_is_string(json_object_get(model, "parent")));
    }
    if (replica->known_as.count == 0 && own && own_count == 1)
        strings_add(&replica->pool, &replica->known_as, own);
    else if (replica->known_as.count == 0 && !own)
        replica->known_as = replica->command_names;
}

static void start_probe(struct replica *replica, const char *path)
{
    replica->probed_ms = clock_now_ms();
    http_get_start(&replica->probe, replica->host, replica->port, path);
}

static const char *describe_status(struct replica *replica)
{
    int status = replica->health_status;
    if (status > 0)
        return pool_printf(&replica->pool, "answered %d", status);
    return status == STATUS_TIMED_OUT      ? "did not answer"
           : status == HTTP_PROBE_NOT_HTTP ? "gave no answer in HTTP"
                                           : "was not listening";
}

static void take_answer(struct replica *replica, int status)
{
    int64_t now_ms = clock_now_ms();
    if (replica->asks_names) {
        learn_names(replica);
        replica->asks_names = false;
        replica->state = SERVER_READY;
        replica->state_ms = replica->alive_ms = now_ms;
    } else {
        bool is_wrong = status >= 300 && status < 500;
        replica->health_status = status;
        replica->wrong_since_ms = !is_wrong                 ? 0
                                  : replica->wrong_since_ms ? replica->wrong_since_ms
                                                            : now_ms;
        replica->alive_ms = status == 200 ? now_ms : replica->alive_ms;
        replica->asks_names = status == 200 && replica->state != SERVER_READY;
    }
    http_get_close(&replica->probe);
    if (replica->asks_names)
        start_probe(replica, "/v1/models");
}

static const char *judge(struct replica *replica, int64_t now_ms)
{
    struct pool *pool = &replica->pool;
    if (replica->state == SERVER_READY) {
        if (now_ms - replica->alive_ms < (replica->is_working ? HUNG_AT_WORK_MS : HUNG_MS))
            return NULL;
        return pool_printf(pool, "it has hung: for %s, %s %s",
                           duration_text(now_ms - replica->alive_ms).text, replica->health_path,
                           describe_status(replica));
    }
    if (replica->wrong_since_ms && now_ms - replica->wrong_since_ms >= WRONG_PATH_MS)
        return pool_printf(pool, "%s %s; set health in the catalogue to a path that answers 200",
                           replica->health_path, describe_status(replica));
    if (replica->state == SERVER_QUEUED || now_ms - replica->state_ms < replica->start_timeout_ms)
        return NULL;
    return pool_printf(pool, "it was not healthy within its start-timeout of %s: %s on port %d %s",
                       duration_text(replica->start_timeout_ms).text, replica->health_path,
                       replica->port, describe_status(replica));
}

static int64_t pause_ms(const struct replica *replica, int64_t now_ms)
{
    if (replica->probe.probe.is_open)
        return replica->asks_names ? NAMES_TIMEOUT_MS : PROBE_TIMEOUT_MS;
    if (replica->state != SERVER_LOADING)
        return replica->state == SERVER_READY ? READY_PROBE_MS : QUEUED_PROBE_MS;
    return now_ms - replica->state_ms < SLOW_LOAD_MS ? LOADING_PROBE_MS : SLOW_LOADING_PROBE_MS;
}

const char *replica_check_health(struct replica *replica, int64_t *due_ms)
{
    const char *failure = NULL;
    int64_t now_ms = clock_now_ms();
    if (!replica->probe.probe.is_open && now_ms >= replica->probed_ms + pause_ms(replica, now_ms)) {
        replica->probed_ms = now_ms;
        if (replica->state == SERVER_READY || find_socket(replica, &failure))
            start_probe(replica, replica->health_path);
    }
    while (replica->probe.probe.is_open) {
        int status = http_get_step(&replica->probe);
        if (status == HTTP_PROBE_PENDING && now_ms < replica->probed_ms + pause_ms(replica, now_ms))
            break;
        take_answer(replica, status == HTTP_PROBE_PENDING ? STATUS_TIMED_OUT : status);
    }
    *due_ms = replica->probed_ms + pause_ms(replica, now_ms);
    return failure ? failure : judge(replica, now_ms);
}
