#include "ledger/codec.h"

#include <limits.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"

#define ID_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyz"
#define ID_LIMIT 64
#define TEXT_LIMIT 4096

/* Thousands of them can be summed without overflow. */
#define BYTES_LIMIT (INT64_C(1) << 50)
#define TIME_LIMIT (INT64_C(1) << 60)

static const char *const prefixes[] = {
    [RECORD_CLAIM] = "claim-",
    [RECORD_WAITER] = "wait-",
    [RECORD_HOLD] = "hold-",
    [RECORD_WORKER_LEASE] = "lease-",
};

const char *codec_file_name(struct pool *pool, const struct record *record)
{
    return pool_printf(pool, "%s%s.json", prefixes[record->kind], record->id);
}

bool codec_parse_name(struct pool *pool, const char *name, struct record *out)
{
    for (size_t kind = 0; kind < ARRAY_SIZE(prefixes); kind++) {
        const char *id = text_after(name, prefixes[kind]);
        size_t length = id ? strspn(id, ID_CHARACTERS) : 0;
        if (length > 0 && length <= ID_LIMIT && text_equal(id + length, ".json")) {
            out->kind = (enum record_kind)kind;
            out->id = pool_strndup(pool, id, length);
            return true;
        }
    }
    return false;
}

static void put_integer(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

const char *codec_encode(struct pool *pool, const struct record *record,
                         const struct origin *origin)
{
    AUTO_JSON json_t *root = json_document();
    json_object_set_new(root, "boot_id", json_text(origin->boot_id));
    put_integer(root, "since_us", record->since_us);
    if (record->expires_us)
        put_integer(root, "expires_us", record->expires_us);
    if (record->pid) {
        put_integer(root, "pid", record->pid);
        put_integer(root, "start_ticks", (int64_t)record->start_ticks);
        put_integer(root, "pid_namespace", (int64_t)origin->pid_namespace);
    }
    json_object_set_new(root, "gpus", json_texts(&record->gpus));
    put_integer(root, "claim_bytes", record->demand.claim_bytes);
    if (record->purpose != CLAIM_FOR_JOB)
        json_object_set_new(root, "purpose", json_text(claim_purpose_name(record->purpose)));
    if (record->replaces)
        json_object_set_new(root, "replaces", json_text(record->replaces));
    if (record->worker_pid)
        put_integer(root, "worker_pid", record->worker_pid);
    if (record->yields)
        json_object_set_new(root, "yields", json_true());
    if (record->job_pid) {
        put_integer(root, "job_pid", record->job_pid);
        put_integer(root, "job_start_ticks", (int64_t)record->job_start_ticks);
    }
    if (record->kind == RECORD_WAITER) {
        put_integer(root, "min_gpus", record->min_gpus);
        put_integer(root, "available_bytes", record->demand.available_bytes);
        put_integer(root, "max_util_pct", record->demand.max_util_pct);
        json_object_set_new(root, "require_idle", json_boolean(record->demand.require_idle));
    }
    if (record->ancestors.count > 0)
        json_object_set_new(root, "ancestors", json_texts(&record->ancestors));
    if (record->command)
        json_object_set_new(root, "command", json_text(record->command));
    if (record->note)
        json_object_set_new(root, "note", json_text(record->note));

    AUTO_FREE char *text = json_line(root);
    return pool_printf(pool, "%s\n", text);
}

/* Reads members in turn, and remembers one that was wrong. */
struct members {
    struct pool *pool;
    const json_t *root;
    const char *wrong;
};

static int64_t take_integer(struct members *members, const char *key, int64_t max, int64_t absent)
{
    const json_t *member = json_object_get(members->root, key);
    if (!member)
        return absent;
    json_int_t value = json_integer_value(member);
    if (json_is_integer(member) && value >= 0 && value <= max)
        return value;
    members->wrong = key;
    return absent;
}

static const char *take_text(struct members *members, const char *key)
{
    const char *text = json_get_text(members->pool, members->root, key);
    return text ? text_shorten(members->pool, text, TEXT_LIMIT) : NULL;
}

static string_list take_texts(struct members *members, const char *key, size_t limit)
{
    string_list list = json_get_texts(members->pool, members->root, key);
    if (list.count > limit)
        members->wrong = key;
    return list;
}

static void take_record(struct members *members, struct record *out)
{
    out->since_us = take_integer(members, "since_us", TIME_LIMIT, 0);
    out->expires_us = take_integer(members, "expires_us", TIME_LIMIT, 0);
    out->pid = (pid_t)take_integer(members, "pid", INT_MAX, 0);
    out->start_ticks = (uint64_t)take_integer(members, "start_ticks", INT64_MAX, 0);
    out->gpus = take_texts(members, "gpus", RECORD_GPU_LIMIT);
    out->min_gpus = (int)take_integer(members, "min_gpus", RECORD_GPU_LIMIT, 1);
    out->demand = (struct demand){
        .claim_bytes = take_integer(members, "claim_bytes", BYTES_LIMIT, WHOLE_GPU),
        .available_bytes = take_integer(members, "available_bytes", BYTES_LIMIT, 0),
        .max_util_pct = (int)take_integer(members, "max_util_pct", 100, 100),
        .require_idle = json_is_true(json_object_get(members->root, "require_idle")),
    };
    out->ancestors = take_texts(members, "ancestors", RECORD_ANCESTOR_LIMIT);
    const char *purpose = json_string_value(json_object_get(members->root, "purpose"));
    for (enum claim_purpose known = 0; known < CLAIM_PURPOSES; known++)
        if (text_equal(purpose, claim_purpose_name(known)))
            out->purpose = known;
    out->yields = json_is_true(json_object_get(members->root, "yields"));
    out->job_pid = (pid_t)take_integer(members, "job_pid", INT_MAX, 0);
    out->job_start_ticks = (uint64_t)take_integer(members, "job_start_ticks", INT64_MAX, 0);
    out->replaces = take_text(members, "replaces");
    out->worker_pid = (pid_t)take_integer(members, "worker_pid", INT_MAX, 0);
    out->command = take_text(members, "command");
    out->note = take_text(members, "note");
    if (!out->pid && !out->expires_us)
        members->wrong = "pid"; /* nothing would ever end it */
}

/* Empties the list of GPUs in the text if it is the remembered one, and says whether it was. */
static bool cut_known_gpus(const struct codec_memory *memory, char *text, size_t *length)
{
    static const char key[] = ",\"gpus\":[";
    char *list = memory->gpus_text ? memmem(text, *length, key, strlen(key)) : NULL;
    /* After a second brace it may be the key of an inner object. */
    if (!list || memrchr(text, '{', (size_t)(list - text)) != text)
        return false;
    list += strlen(key) - 1;
    size_t left = *length - (size_t)(list - text), known = strlen(memory->gpus_text);
    if (left < known || memcmp(list, memory->gpus_text, known) != 0)
        return false;
    memmove(list + 1, list + known - 1, left - known + 1);
    *length -= known - 2;
    return true;
}

static void remember_gpus(struct pool *pool, struct codec_memory *memory, const json_t *root,
                          const struct record *record)
{
    if (record->kind != RECORD_WAITER || record->gpus.count < 2)
        return;
    AUTO_FREE char *text = json_line(json_object_get(root, "gpus"));
    *memory = (struct codec_memory){pool_strdup(pool, text), record->gpus};
}

int codec_decode(struct pool *pool, struct codec_memory *memory, char *text, size_t length,
                 struct record *out, struct origin *origin, struct error *err)
{
    bool has_known_gpus = cut_known_gpus(memory, text, &length);
    AUTO_JSON json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(root))
        return error_say(err, EINVAL, "it is not a JSON object");

    struct members members = {.pool = pool, .root = root};
    take_record(&members, out);
    if (has_known_gpus && out->gpus.count == 0)
        out->gpus = memory->gpus;
    else if (!members.wrong)
        remember_gpus(pool, memory, root, out);
    origin->pid_namespace = (uint64_t)take_integer(&members, "pid_namespace", INT64_MAX, 0);
    const char *boot_id = json_string_value(json_object_get(root, "boot_id"));
    snprintf(origin->boot_id, sizeof origin->boot_id, "%s", boot_id ? boot_id : "");
    if (!boot_id)
        members.wrong = "boot_id";
    if (take_integer(&members, "schema", INT_MAX, 0) < 1)
        members.wrong = "schema";
    if (members.wrong)
        return error_say(err, EINVAL, "its \"%s\" is missing or wrong", members.wrong);
    return 0;
}
