#include "ledger/index.h"

#include <unistd.h>

#include "base/text.h"
#include "ledger/folder.h"
#include "ledger/liveness.h"

#define FEWEST_FILES 32
#define FEWEST_CHANGES 4
#define SIZE_LIMIT (16 * MIB)

/* A change to the entries or to their hashes needs a new number, which voids older indexes. */
#define LAYOUT "2"

static const char *file_name(struct pool *pool)
{
    return pool_printf(pool, ".index-%u", geteuid());
}

static uint64_t mix(uint64_t hash, uint64_t number)
{
    hash = (hash ^ number) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

struct index index_load(struct pool *pool, int dir, size_t file_count, bool rebuild)
{
    struct index index = {.pool = pool};
    if (file_count < FEWEST_FILES)
        return index;
    const struct origin *origin = &liveness_self()->origin;
    index.seed =
        mix(text_hash(text_hash(TEXT_HASH_START, LAYOUT), origin->boot_id), origin->pid_namespace);
    index.is_rebuilt = rebuild && *origin->boot_id && origin->pid_namespace;

    struct stat file;
    struct error ignored;
    void *data = folder_load(pool, dir, file_name(pool), SIZE_LIMIT, &file, &ignored);
    if (data && file.st_uid == geteuid() && file.st_nlink == 1)
        index.loaded = (index_entries){data, (size_t)file.st_size / sizeof(struct index_entry), 0};
    return index;
}

static uint64_t key_of(const struct index *index, const char *name, ino_t inode)
{
    return mix(text_hash(index->seed, name), inode);
}

static int compare_keys(const void *left, const void *right)
{
    return COMPARE(((const struct index_entry *)left)->key,
                   ((const struct index_entry *)right)->key);
}

static const struct index_entry *find_loaded(const struct index *index, struct index_entry wanted)
{
    return index->loaded.count == 0 ? NULL
                                    : bsearch(&wanted, index->loaded.items, index->loaded.count,
                                              sizeof wanted, compare_keys);
}

const struct index_entry *index_find(const struct index *index, const char *name, ino_t inode)
{
    return find_loaded(index, (struct index_entry){.key = key_of(index, name, inode)});
}

uint64_t index_likeness(const struct record *waiter)
{
    const struct demand *demand = &waiter->demand;
    const int64_t numbers[] = {
        waiter->uid,
        waiter->min_gpus,
        waiter->priority,
        waiter->more_tasks,
        waiter->time_limit_ms,
        waiter->poll_ms,
        demand->claim_bytes,
        demand->available_bytes,
        demand->max_util_pct,
        demand->require_idle,
        demand->mostly_free,
        (int64_t)waiter->reserved_gpus.count,
        waiter->job,
        waiter->max_gpus.known,
        (int64_t)(MAX(0, MIN(waiter->max_gpus.value, 1e9)) * 1e6),
        (int64_t)(waiter->weight * 1e6),
    };
    uint64_t hash = text_hash(TEXT_HASH_START, waiter->replaces ? waiter->replaces : "");
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        hash = mix(hash, (uint64_t)numbers[i]);
    FOR_EACH(uuid, waiter->gpus)
        hash = text_hash(hash, *uuid);
    FOR_EACH(id, waiter->ancestors)
        hash = text_hash(mix(hash, 1), *id);
    return hash | 1;
}

void index_keep(struct index *index, const struct index_entry *entry)
{
    if (index->is_rebuilt)
        *LIST_ADD(index->pool, index->rebuilt) = *entry;
}

void index_note(struct index *index, const char *name, ino_t inode, const struct record *record,
                bool stands)
{
    /* An ended claim that names a lease keeps that void, so it has to be read. */
    bool is_ended = record->surely_ended && record->uid != geteuid() && !record->replaces;
    bool is_waiter = stands && record->kind == RECORD_WAITER && !record->foreign;
    if (!index->is_rebuilt || !record->pid || (!is_ended && !is_waiter))
        return;
    *LIST_ADD(index->pool, index->rebuilt) = (struct index_entry){
        .key = key_of(index, name, inode),
        .likeness = is_ended ? INDEX_ENDED : index_likeness(record),
        .since_us = record->since_us,
        .pid = record->pid,
        .claim_owner = record->kind == RECORD_CLAIM ? record->uid + 1 : 0,
    };
}

static int compare_owners(const void *left, const void *right)
{
    const struct index_entry *a = left, *b = right;
    return a->claim_owner != b->claim_owner ? COMPARE(a->claim_owner, b->claim_owner)
                                            : COMPARE(b->since_us, a->since_us);
}

/* Each user's latest ended claim tells when they were last served, so it has to be read. */
static void drop_latest_claims(index_entries *entries)
{
    LIST_SORT(*entries, compare_owners);
    size_t kept = 0;
    uid_t owner = 0;
    FOR_EACH(entry, *entries) {
        bool is_latest = entry->claim_owner != owner;
        owner = entry->claim_owner;
        if (!is_latest)
            entries->items[kept++] = *entry;
    }
    entries->count = kept;
}

static size_t count_news(const struct index *index)
{
    size_t count = 0;
    FOR_EACH(entry, index->rebuilt) {
        const struct index_entry *loaded = find_loaded(index, *entry);
        count += !loaded || loaded->likeness != entry->likeness;
    }
    return count;
}

void index_save(struct index *index, int dir)
{
    if (count_news(index) < FEWEST_CHANGES)
        return;
    drop_latest_claims(&index->rebuilt);
    LIST_SORT(index->rebuilt, compare_keys);
    folder_put(dir, file_name(index->pool), index->rebuilt.items,
               index->rebuilt.count * sizeof *index->rebuilt.items);
}
