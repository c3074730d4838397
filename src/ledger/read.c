#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ledger/folder.h"
#include "ledger/life.h"
#include "policy/lineage.h"

#define ENTRY_LIMIT 20000
#define PROBLEMS_SHOWN 3

/* Opening something that was swapped in must neither block nor reach outside the folder. */
#define READ_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* Returns whether the record stands, or why it is junk. */
static int read_record(struct pool *pool, struct codec_memory *memory, int dir, const char *name,
                       struct record *out, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir, name, READ_FLAGS);
    if (fd < 0 && (errno == ELOOP || errno == ENXIO))
        return error_say(err, EINVAL, "it is not a regular file");
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return error_set(err, errno, "it cannot be read");
    if (!S_ISREG(file.st_mode))
        return error_say(err, EINVAL, "it is not a regular file");
    if (file.st_size > RECORD_SIZE_LIMIT)
        return error_say(err, EINVAL, "it is larger than %s", size_text(RECORD_SIZE_LIMIT).text);

    AUTO_FREE char *text = must_have(malloc((size_t)file.st_size + 1));
    ssize_t length = read(fd, text, (size_t)file.st_size);
    if (length < 0)
        return error_set(err, errno, "it cannot be read");
    struct origin origin;
    int result = codec_decode(pool, memory, text, (size_t)length, out, &origin, err);
    if (result < 0)
        return result;
    out->uid = file.st_uid;
    bool stands = life_stands(fd, &origin, out);
    out->removable = !stands && out->uid == geteuid() && life_is_conclusive(&origin);
    return stands;
}

static void note_problem(struct pool *pool, struct records *records, const char *name,
                         const char *why)
{
    strings_add(pool, &records->problems, pool_printf(pool, "%s/%s: %s", ledger_path(), name, why));
}

static record_list *list_for(struct records *records, enum record_kind kind)
{
    record_list *const lists[] = {
        [RECORD_CLAIM] = &records->claims,
        [RECORD_WAITER] = &records->waiters,
        [RECORD_HOLD] = &records->holds,
        [RECORD_WORKER_LEASE] = &records->worker_leases,
    };
    return lists[kind];
}

static int read_entry(struct pool *pool, struct codec_memory *memory, int dir, const char *name,
                      struct records *out, struct error *err)
{
    struct record record = {0};
    if (!codec_parse_name(pool, name, &record)) {
        /* Later versions keep their new kinds of record under such names. */
        if (name[0] != '.' && !text_ends_with(name, ".json"))
            note_problem(pool, out, name, "it is not named like a record");
        return 0;
    }
    int result = read_record(pool, memory, dir, name, &record, err);
    record_list *list = result > 0 ? list_for(out, record.kind) : &out->ended;
    if (result == -EINVAL || result == -EACCES || result == -EWOULDBLOCK)
        note_problem(pool, out, name, err->text);
    else if (result < 0 && result != -ENOENT) /* perhaps a claim, so do not go on without it */
        return error_wrap(err, result, "%s/%s", ledger_path(), name);
    else if (result >= 0)
        *LIST_ADD(pool, *list) = record;
    return 0;
}

int folder_scan(struct pool *pool, int dir, bool locked, struct records *out, struct error *err)
{
    *out = (struct records){0};
    AUTO_CLOSEDIR DIR *listing = fdopendir(fcntl(dir, F_DUPFD_CLOEXEC, 0));
    if (!listing)
        return error_set(err, errno, "cannot list the ledger %s", ledger_path());

    struct codec_memory memory = {0};
    size_t count = 0;
    for (struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        if (++count > ENTRY_LIMIT)
            return error_say(err, E2BIG,
                             "the ledger %s holds more than %d files; have their owner remove them",
                             ledger_path(), ENTRY_LIMIT);
        if (locked && text_after(entry->d_name, DRAFT_PREFIX))
            unlinkat(dir, entry->d_name, 0);
        int result = read_entry(pool, &memory, dir, entry->d_name, out, err);
        if (result < 0)
            return result;
    }
    if (errno)
        return error_set(err, errno, "cannot list the ledger %s", ledger_path());
    lineage_link_all(out);
    return 0;
}

int ledger_read(struct pool *pool, struct records *out, struct error *err)
{
    *out = (struct records){0};
    AUTO_CLOSE int dir = folder_open(false, err);
    if (dir < 0)
        return dir == -ENOENT ? 0 : dir;
    return folder_scan(pool, dir, false, out, err);
}

size_t ledger_count_claims(const char *path)
{
    AUTO_POOL struct pool pool = {0};
    struct error ignored;
    struct records records = {0};
    AUTO_CLOSE int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir >= 0)
        folder_scan(&pool, dir, false, &records, &ignored);
    return records.claims.count;
}

static bool read_again(const struct record *record, bool *stopped)
{
    AUTO_POOL struct pool pool = {0};
    struct error ignored;
    struct record again = {0};
    const char *path = pool_printf(&pool, "%s/%s", ledger_path(), codec_file_name(&pool, record));
    bool stands =
        read_record(&pool, &(struct codec_memory){0}, AT_FDCWD, path, &again, &ignored) > 0;
    *stopped = again.stopped;
    return stands;
}

bool ledger_still_stands(const struct record *record)
{
    bool stopped = false;
    return read_again(record, &stopped);
}

bool ledger_still_waits(const struct record *waiter)
{
    bool stopped = false;
    return read_again(waiter, &stopped) && !stopped;
}

void ledger_warn(const struct records *records)
{
    const string_list *problems = &records->problems;
    for (size_t i = 0; i < MIN(problems->count, PROBLEMS_SHOWN); i++)
        log_warn("passing over %s; its owner can remove it", problems->items[i]);
    if (problems->count > PROBLEMS_SHOWN)
        log_warn("passing over %zu more in the ledger", problems->count - PROBLEMS_SHOWN);
}
