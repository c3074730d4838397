#include "sys/mounts.h"

#include <poll.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/text.h"

/* The kernel writes a space, a tab, a newline or a backslash as three octal digits. */
static char *unescape(char *word)
{
    char *out = word;
    for (const char *in = word; *in; out++) {
        bool escape = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = escape ? (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0')) : *in;
        in += escape ? 4 : 1;
    }
    *out = '\0';
    return word;
}

static const char *take_word(char **cursor)
{
    return *cursor ? unescape(strsep(cursor, " ")) : "";
}

static bool take_integer(char **cursor, const char *separator, int64_t *out)
{
    return *cursor && text_to_integer(strsep(cursor, separator), 0, UINT32_MAX, out);
}

/* ID PARENT MAJOR:MINOR ROOT MOUNT-POINT OPTIONS [TAG...] - FILESYSTEM SOURCE OPTIONS */
static bool parse_line(char *line, struct mount_entry *out)
{
    int64_t major_number = 0, minor_number = 0;
    if (!take_integer(&line, " ", &out->id) || !take_integer(&line, " ", &out->parent_id) ||
        !take_integer(&line, ":", &major_number) || !take_integer(&line, " ", &minor_number))
        return false;
    out->device = makedev(major_number, minor_number);
    out->root = take_word(&line);
    out->mount_point = take_word(&line);
    while (line && !text_equal(take_word(&line), "-"))
        continue;
    out->filesystem = take_word(&line);
    out->source = take_word(&line);
    return *out->filesystem;
}

mount_table mounts_parse(struct pool *pool, char *text)
{
    mount_table table = {0};
    struct mount_entry entry;
    for (char *line; (line = strsep(&text, "\n"));)
        if (parse_line(line, &entry))
            *LIST_ADD(pool, table) = entry;
    return table;
}

bool mounts_is_covered(const mount_table *table, const struct mount_entry *mount)
{
    FOR_EACH(other, *table)
        if (other != mount && other->parent_id == mount->id &&
            text_equal(other->mount_point, mount->mount_point))
            return true;
    return false;
}

bool mounts_changed(int fd)
{
    struct pollfd watch = {.fd = fd, .events = POLLPRI};
    return poll(&watch, 1, 0) > 0 && (watch.revents & POLLPRI);
}
