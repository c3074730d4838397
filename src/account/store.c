#include "account/store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/units.h"
#include "sys/draft.h"
#include "sys/file.h"

#define ENDING ".tsv"
#define FILE_LIMIT (16 * MIB)

const char *account_folder_to_keep(const char *named)
{
    return named || access(ACCOUNT_FOLDER, W_OK) < 0 ? named : ACCOUNT_FOLDER;
}

static int compare_files(const void *left, const void *right)
{
    const struct day_file *a = left, *b = right;
    int order = strcmp(a->node, b->node);
    return order ? order : COMPARE(a->start_ms, b->start_ms);
}

int account_list_days(struct pool *pool, const char *folder, day_files *out, struct error *err)
{
    *out = (day_files){0};
    AUTO_CLOSEDIR DIR *listing = opendir(folder);
    if (!listing)
        return error_set(err, errno, "cannot read %s", folder);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct tm date = {0};
        const char *node = strptime(entry->d_name, "%Y-%m-%d.", &date);
        if (node && strlen(node) > strlen(ENDING) && text_ends_with(node, ENDING))
            *LIST_ADD(pool, *out) =
                (struct day_file){.node = pool_strndup(pool, node, strlen(node) - strlen(ENDING)),
                                  .start_ms = (int64_t)timegm(&date) * 1000};
    }
    LIST_SORT(*out, compare_files);
    FOR_EACH(file, *out)
        file->is_latest =
            file + 1 == out->items + out->count || !text_equal(file[1].node, file->node);
    return 0;
}

const char *account_day_path(struct pool *pool, const char *folder, struct day_file file)
{
    struct tm date = {0};
    gmtime_r(&(time_t){file.start_ms / 1000}, &date);
    return pool_printf(pool, "%s/%04d-%02d-%02d.%s" ENDING, folder, date.tm_year + 1900,
                       date.tm_mon + 1, date.tm_mday, file.node);
}

int account_load_day(const char *folder, struct day_file file, struct account_day *out,
                     struct error *err)
{
    *out = (struct account_day){.start_ms = file.start_ms};
    const char *path = account_day_path(&out->pool, folder, file);
    struct stat status;
    if (stat(path, &status) == 0 && (!S_ISREG(status.st_mode) || status.st_size > FILE_LIMIT))
        return error_say(err, EINVAL, "%s is not a file of at most %s", path,
                         size_text(FILE_LIMIT).text);
    char *text = file_load(&out->pool, AT_FDCWD, path, FILE_LIMIT, NULL);
    if (!text)
        return error_set(err, errno, "cannot read %s", path);
    struct error fault;
    return day_decode(text, out, &fault) < 0 ? error_say(err, EINVAL, "%s:%s", path, fault.text)
                                             : 0;
}

int account_save_day(const char *folder, const char *node, const struct account_day *day,
                     struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    AUTO_BUFFER struct buffer text = {0};
    day_encode(day, &text);
    struct day_file file = {.node = node, .start_ms = day->start_ms};
    return draft_replace_file(account_day_path(&pool, folder, file), buffer_bytes(&text), err);
}

static const char *lock_path(struct pool *pool, const char *folder, const char *node)
{
    return pool_printf(pool, "%s/.%s.lock", folder, node);
}

int account_lock(const char *folder, const char *node, struct error *err)
{
    AUTO_POOL struct pool pool = {0};
    const char *path = lock_path(&pool, folder, node);
    int result = file_make_parents(path, 0755);
    AUTO_CLOSE int fd = result < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0)
        return error_set(err, result < 0 ? -result : errno, "cannot keep an account in %s", folder);
    if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0 &&
        (errno == EAGAIN || errno == EACCES))
        return error_say(err, EBUSY, "another agent keeps the account of %s in %s", node, folder);
    return take_fd(&fd);
}

bool account_is_locked(const char *folder, const char *node)
{
    AUTO_POOL struct pool pool = {0};
    AUTO_CLOSE int fd = open(lock_path(&pool, folder, node), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct flock lock = {.l_type = F_RDLCK};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
