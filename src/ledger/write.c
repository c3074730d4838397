#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "ledger/folder.h"
#include "ledger/life.h"
#include "policy/lineage.h"
#include "sys/file.h"
#include "sys/proc.h"

/* The sticky bit keeps systemd-tmpfiles from ageing a long job's claim out of /tmp. */
#define RECORD_MODE 01644

/* Above the numbers that shell scripts redirect, and within the kernel's first table of 64. */
#define FIRST_HELD_FD 40

const char *ledger_new_id(struct pool *pool)
{
    uint64_t random = (uint64_t)clock_now_us();
    (void)!getrandom(&random, sizeof random, GRND_NONBLOCK);
    return pool_printf(pool, "%012" PRIx64, random & 0xFFFFFFFFFFFF);
}

bool ledger_id_is_sound(const char *id)
{
    AUTO_POOL struct pool pool = {0};
    struct record named = {.id = id};
    return codec_parse_name(&pool, codec_file_name(&pool, &named), &named);
}

void ledger_bind_to_self(struct record *record)
{
    record->uid = geteuid();
    record->pid = life_self()->pid;
    record->start_ticks = life_self()->start_ticks;
}

static bool is_for_job(const struct record *record)
{
    return record->kind == RECORD_CLAIM && record->purpose == CLAIM_FOR_JOB;
}

/* An ended claim tells when its user was last served, until a new claim tells it instead. */
static void sweep(struct pool *pool, const struct ledger_lock *lock, const struct record *added)
{
    FOR_EACH(ended, lock->records.ended)
        if (ended->removable && (!is_for_job(ended) || is_for_job(added)))
            unlinkat(lock->dir, codec_file_name(pool, ended), 0);
}

static int write_draft(int dir, const char *name, const char *text, bool outlives_exec)
{
    AUTO_CLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    /* Until the chmod nobody else can open the file, and get in the way of the lock. */
    int result = life_hold(fd);
    if (result == 0)
        result = file_write_all(fd, text, strlen(text));
    if (result < 0)
        return result;
    if (fchmod(fd, RECORD_MODE) < 0)
        return -errno;
    int held = fcntl(fd, outlives_exec ? F_DUPFD : F_DUPFD_CLOEXEC,
                     MIN(FIRST_HELD_FD, getdtablesize() / 2));
    return held < 0 ? -errno : held;
}

int ledger_add(struct ledger_lock *lock, const struct record *record, struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    if (record->ancestors.count > RECORD_ANCESTOR_LIMIT)
        return error_say(err, E2BIG, "runs cannot nest more than %d deep", RECORD_ANCESTOR_LIMIT);
    sweep(&pool, lock, record);

    const char *draft = pool_printf(&pool, DRAFT_PREFIX "%s", record->id);
    const char *text = codec_encode(&pool, record, &life_self()->origin);
    AUTO_CLOSE int held = write_draft(lock->dir, draft, text, is_for_job(record));
    if (held >= 0 && renameat(lock->dir, draft, lock->dir, codec_file_name(&pool, record)) == 0)
        return take_fd(&held);

    int code = held < 0 ? -held : errno;
    unlinkat(lock->dir, draft, 0);
    return error_say(err, code, "cannot write in the ledger %s: %s; %s", ledger_path(),
                     strerror(code),
                     code == EACCES ? "its owner should give it mode 1777"
                                    : "mend that, or set GPUHERD_STATE_DIR for all users");
}

int ledger_name_job(const char *id, pid_t job, struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    AUTO_UNLOCK struct ledger_lock lock = {0};
    struct proc_stat stat;
    int result = ledger_lock(&pool, &lock, err);
    const struct record *own = result == 0 ? record_find(&lock.records.claims, id) : NULL;
    if (!own || own->pid != getpid() || proc_read_stat(proc_own_root(), job, &stat) < 0)
        return result;

    struct record named = *own;
    named.job_pid = job;
    named.job_start_ticks = stat.start_ticks;
    result = ledger_add(&lock, &named, err); /* its descriptor stays open to the end */
    return MIN(result, 0);
}

int ledger_remove(const struct record *record, struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    const char *path = pool_printf(&pool, "%s/%s", ledger_path(), codec_file_name(&pool, record));
    if (unlink(path) < 0 && errno != ENOENT)
        return error_set(err, errno, "cannot remove %s", path);
    return 0;
}
