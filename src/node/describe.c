#include "node/describe.h"

#include "base/command_line.h"
#include "base/text.h"
#include "sys/proc.h"
#include "sys/user.h"
#include "workers/root.h"

/* Exponential backoff up to this many rounds: a process retitles itself mostly when young. */
#define REREAD_EVERY 32

void describer_close(struct describer *describer)
{
    limits_close(&describer->limits);
    pool_clear(&describer->pool);
    pool_clear(&describer->earlier_pool);
}

void describer_next_round(struct describer *describer)
{
    struct describer next = {
        .earlier_pool = describer->pool,
        .earlier = describer->current,
        .limits = describer->limits,
    };
    pool_clear(&describer->earlier_pool);
    *describer = next;
}

const char *describe_user(struct describer *describer, struct pool *pool, uid_t uid)
{
    FOR_EACH(user, describer->users)
        if (user->uid == uid)
            return pool_strdup(pool, user->name);
    const char *name = user_name(&describer->pool, uid);
    *LIST_ADD(&describer->pool, describer->users) = (struct known_user){uid, name};
    return pool_strdup(pool, name);
}

static const char *find_model(struct pool *pool, pid_t pid)
{
    AUTO_POOL struct pool scratch = {0};
    const char *model = root_read_model(&scratch, pid);
    return model ? pool_strdup(pool, text_shorten(&scratch, model, COMMAND_LIMIT)) : NULL;
}

static const char *find_command(struct pool *pool, pid_t pid)
{
    AUTO_POOL struct pool scratch = {0};
    string_list argv = proc_read_words(&scratch, proc_root(), pid, "cmdline");
    if (argv.count > 0)
        return command_text(pool, &argv);
    /* A process that is stuck while exiting has only its name, and may still hold its memory. */
    struct proc_stat stat;
    return proc_read_stat(proc_root(), pid, &stat) < 0 ? NULL
                                                       : pool_printf(pool, "[%s]", stat.name);
}

static struct description copy(struct pool *pool, struct description description)
{
    description.user = pool_strdup_or_null(pool, description.user);
    description.command = pool_strdup_or_null(pool, description.command);
    description.model = pool_strdup_or_null(pool, description.model);
    return description;
}

/* A PID that the driver has listed in every round is still the same process. */
static struct description refresh_description(struct describer *describer, pid_t pid)
{
    struct pool *pool = &describer->pool;
    struct description known = {.pid = pid};
    FOR_EACH(earlier, describer->earlier) {
        if (earlier->pid == pid) {
            known = *earlier;
            known.age++;
        }
    }
    bool is_power_of_two = (known.age & (known.age - 1)) == 0;
    if (!is_power_of_two && known.age % REREAD_EVERY != 0)
        return copy(pool, known);

    struct description fresh = {.pid = pid, .age = known.age};
    uid_t uid = 0;
    if (proc_read_uid(proc_root(), pid, &uid) == 0) {
        fresh.user = describe_user(describer, pool, uid);
        fresh.command = find_command(pool, pid);
        fresh.model = find_model(pool, pid);
    }
    return fresh;
}

void describe_process(struct describer *describer, struct pool *pool, struct gpu_process *process)
{
    const struct description *known = NULL;
    FOR_EACH(description, describer->current)
        if (description->pid == process->pid)
            known = description;
    if (!known) {
        struct description refreshed = refresh_description(describer, process->pid);
        *LIST_ADD(&describer->pool, describer->current) = refreshed;
        known = &describer->current.items[describer->current.count - 1];
    }
    struct description own = copy(pool, *known);
    process->user = own.user;
    process->command = own.command;
    process->model = own.model;
}
