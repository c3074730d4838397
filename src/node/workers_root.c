#include "node/workers_root.h"

#include "base/text.h"
#include "policy/role.h"
#include "sys/ancestry.h"

struct forebear {
    pid_t pid;
    string_list argv;
    enum role role;
};

typedef LIST_OF(struct forebear) forebears;

/* The process, and then its ancestors for as long as they can be part of a job. */
static forebears read_line(struct pool *pool, pid_t pid)
{
    forebears line = {0};
    for (struct ancestry walk = {.root = proc_root(), .next = pid}; ancestry_step(&walk);) {
        string_list argv = proc_read_words(pool, proc_root(), walk.stat.pid, "cmdline");
        enum role role = role_of(&argv);
        if (proc_has_ended(&walk.stat) || (role == ROLE_HOST && line.count > 0))
            break;
        *LIST_ADD(pool, line) = (struct forebear){walk.stat.pid, argv, role};
    }
    return line;
}

static struct model_server detect(struct pool *pool, const struct forebear *process)
{
    string_list environment = proc_read_words(pool, proc_root(), process->pid, "environ");
    return model_detect(pool, &process->argv, &environment);
}

/* The nearest server, or one above it of which that is only a fork or a shard. */
static struct worker_root find_server(struct pool *pool, const forebears *line,
                                      struct model_server *server)
{
    struct worker_root root = {0};
    FOR_EACH(process, *line) {
        if (process->role != ROLE_SERVER)
            continue;
        struct model_server above = detect(pool, process);
        if (server->model && !above.model) {
            server->port = above.port;
            root.router = process->pid;
        }
        if (root.router || (root.pid && !text_equal(above.kind, server->kind)))
            break;
        root.pid = process->pid;
        *server = above;
    }
    return root;
}

/* Neither groups nor sessions tell where a job ends: torchrun gives each rank its own. */
static pid_t find_top_of_job(const forebears *line, const struct landmarks *landmarks)
{
    const struct forebear *top = line->items;
    FOR_EACH(process, *line) {
        if (pids_contain(&landmarks->claimants, process->pid))
            return process->pid;
        if (process->role == ROLE_LAUNCHER || pids_contain(&landmarks->holders, process->pid) ||
            (process == top + 1 && role_is_offshoot(&top->argv, &process->argv)))
            top = process;
    }
    return top ? top->pid : 0;
}

struct worker_root root_find(pid_t pid, const struct landmarks *landmarks)
{
    AUTO_POOL struct pool pool = {0};
    forebears line = read_line(&pool, pid);
    struct model_server server = {0};
    struct worker_root root = find_server(&pool, &line, &server);
    if (!root.pid)
        root.pid = find_top_of_job(&line, landmarks);
    return root;
}

struct model_server root_read_server(struct pool *pool, pid_t pid)
{
    struct model_server server = {0};
    string_list argv = proc_read_words(pool, proc_root(), pid, "cmdline");
    if (model_is_server(&argv)) {
        forebears line = read_line(pool, pid);
        find_server(pool, &line, &server);
    }
    return server;
}
