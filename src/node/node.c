#include "node/node.h"

#include <sys/utsname.h>

#include "base/clock.h"
#include "base/text.h"
#include "ledger/ledger.h"
#include "node/ancestry.h"
#include "node/attribute.h"
#include "policy/command.h"
#include "policy/model.h"
#include "policy/queue.h"
#include "policy/room.h"
#include "sys/user.h"

struct known_user {
    uid_t uid;
    const char *name;
};

/* What one snapshot is made with. */
struct survey {
    struct pool *pool;
    int64_t now_us;
    LIST_OF(struct known_user) users; /* a look-up can cross the network */
};

static const char *name_of(struct survey *survey, uid_t uid)
{
    FOR_EACH(user, survey->users)
        if (user->uid == uid)
            return user->name;
    const char *name = user_name(survey->pool, uid);
    *LIST_ADD(survey->pool, survey->users) = (struct known_user){uid, name};
    return name;
}

/* The process that holds the GPU is often a retitled child of the one that names the model. */
static const char *find_model(struct pool *pool, pid_t pid)
{
    for (struct ancestry walk = {.next = pid}; ancestry_step(&walk);) {
        AUTO_POOL struct pool scratch = {0};
        string_list argv = proc_read_words(&scratch, proc_root(), walk.stat.pid, "cmdline");
        if (!model_is_server(&argv))
            continue;
        string_list environment = proc_read_words(&scratch, proc_root(), walk.stat.pid, "environ");
        const char *model = model_detect(&scratch, &argv, &environment).model;
        if (model)
            return pool_strdup(pool, text_shorten(&scratch, model, COMMAND_LIMIT));
    }
    return NULL;
}

static const char *find_command(struct pool *pool, pid_t pid)
{
    AUTO_POOL struct pool scratch = {0};
    string_list argv = proc_read_words(&scratch, proc_root(), pid, "cmdline");
    if (argv.count > 0)
        return command_text(pool, &argv);
    /* One that is stuck on its way out has a name left, and may still hold its memory. */
    struct proc_stat stat;
    return proc_read_stat(proc_root(), pid, &stat) < 0 ? NULL
                                                       : pool_printf(pool, "[%s]", stat.name);
}

static void describe_process(struct survey *survey, struct gpu_process *process)
{
    uid_t uid = 0;
    if (proc_read_uid(proc_root(), process->pid, &uid) < 0)
        return;
    process->user = name_of(survey, uid);
    process->command = find_command(survey->pool, process->pid);
    process->model = find_model(survey->pool, process->pid);
}

static struct record_view view_record(struct survey *survey, const struct record *record)
{
    return (struct record_view){
        .id = record->id,
        .purpose = record->purpose,
        .pid = record->foreign ? 0 : record->pid,
        .user = name_of(survey, record->uid),
        .command = record->command,
        .note = record->note,
        .parent_id = record->parent ? record->parent->id : NULL,
        .claim_bytes = record->demand.claim_bytes,
        .min_gpus = record->min_gpus,
        .left_ms = record->expires_us ? MAX(1, (record->expires_us - survey->now_us) / 1000) : 0,
        .stopped = record->stopped,
        .age_ms = (survey->now_us - MAX(0, MIN(record->since_us, survey->now_us))) / 1000,
    };
}

static struct gpu_view view_gpu(struct survey *survey, struct gpu *gpu, const record_list *claims)
{
    FOR_EACH(process, gpu->processes)
        describe_process(survey, process);

    struct room room = room_on(gpu, claims, NULL);
    struct gpu_view view = {.gpu = *gpu, .state = room.state};
    if (room.state != GPU_UNAVAILABLE)
        view.available_bytes = reading_of((double)room.available_bytes);
    FOR_EACH(claim, *claims)
        if (strings_contain(&claim->gpus, gpu->uuid))
            *LIST_ADD(survey->pool, view.claims) = view_record(survey, claim);
    return view;
}

int node_read(struct gpu_driver *driver, struct pool *pool, struct snapshot *out,
              struct records *records, struct error *err)
{
    gpu_list gpus = {0};
    int result = ledger_read(pool, records, err);
    if (result < 0)
        return result;
    result = gpu_read(driver, GPU_EVERYTHING, pool, &gpus, err);
    if (result < 0 && result != -ENODEV)
        return result;
    node_attribute(&gpus, &records->claims);

    struct utsname machine = {0};
    uname(&machine);
    *out = (struct snapshot){
        .host = pool_strdup(pool, machine.nodename),
        .driver = result == 0 ? pool_strdup(pool, gpu_driver_version(driver)) : NULL,
        .note = result == 0 ? NULL : pool_strdup(pool, err->text),
    };
    struct survey survey = {.pool = pool, .now_us = clock_now_us()};
    FOR_EACH(gpu, gpus)
        *LIST_ADD(pool, out->gpus) = view_gpu(&survey, gpu, &records->claims);
    FOR_EACH(claim, records->claims)
        if (claim->purpose == CLAIM_FOR_BORROWER)
            *LIST_ADD(pool, out->borrowers) = view_record(&survey, claim);
    record_refs queue = queue_order(pool, records, NULL);
    FOR_EACH(waiter, queue)
        *LIST_ADD(pool, out->waiting) = view_record(&survey, *waiter);
    return 0;
}
