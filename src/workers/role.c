#include "workers/role.h"

#include <string.h>

#include "base/text.h"
#include "workers/model.h"
#include "workers/words.h"

static const char *const launchers[] = {"torchrun",
                                        "torch.distributed.run",
                                        "torch.distributed.launch",
                                        "accelerate",
                                        "accelerate.commands.launch",
                                        "deepspeed",
                                        "deepspeed.launcher.*",
                                        "horovodrun",
                                        "mpirun*",
                                        "mpiexec*",
                                        "orterun",
                                        "orted",
                                        "prterun",
                                        "prted",
                                        "hydra_pmi_proxy",
                                        NULL};

static const char *const hosts[] = {"-*",          "init",     "systemd",  "tmux*",
                                    "SCREEN",      "screen",   "sshd*",    "login",
                                    "slurmstepd*", "guardian", "jupyter*", NULL};

/*
 * A wrapper that is not listed is recognised by a descendant with the same model. These may have no
 * such descendant, because they wait, search, or start the command elsewhere.
 */
static const char *const wrappers[] = {"gpuherd",
                                       "gpuherd-fleet",
                                       "gpuherd-server",
                                       "with-gpu",
                                       "env",
                                       "timeout",
                                       "time",
                                       "nohup",
                                       "setsid",
                                       "sudo",
                                       "su",
                                       "doas",
                                       "runuser",
                                       "flock",
                                       "watch",
                                       "xargs",
                                       "parallel",
                                       "tsp",
                                       "strace",
                                       "gdb",
                                       "nsys",
                                       "ncu",
                                       "perf",
                                       "srun",
                                       "salloc",
                                       "sbatch",
                                       "ssh",
                                       "autossh",
                                       "docker",
                                       "docker-compose",
                                       "podman",
                                       "nerdctl",
                                       "kubectl",
                                       "apptainer",
                                       "singularity",
                                       "systemd-run",
                                       "conda",
                                       "mamba",
                                       "micromamba",
                                       "uv",
                                       "uvx",
                                       "pixi",
                                       "poetry",
                                       "grep",
                                       "[efpuz]grep",
                                       "rg",
                                       "pkill",
                                       "pidwait",
                                       NULL};

static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", "fish", "*csh", NULL};

static const char *const multiprocessing_children[] = {"from multiprocessing.*", NULL};

/* With neither a script nor a command, a shell waits for its user. */
static bool is_interactive_shell(const string_list *argv)
{
    for (size_t i = 1; i < argv->count; i++)
        if (argv->items[i][0] != '-')
            return false;
    return argv->count > 0 && words_match(shells, text_base_name(argv->items[0]));
}

/* Empty if the program is a command given to an interpreter. */
static const char *program_name(struct pool *pool, const string_list *argv)
{
    string_list words = words_of_program(pool, argv);
    return words.count > 0 ? text_base_name(words.items[0]) : "";
}

enum role role_of(const string_list *argv)
{
    if (model_is_known_server(argv))
        return ROLE_SERVER;
    if (is_interactive_shell(argv))
        return ROLE_HOST;
    AUTO_POOL struct pool pool = {0};
    string_list words = words_of_program(&pool, argv);
    const char *program = program_name(&pool, argv);
    if (words_match(hosts, program) ||
        (text_equal(program, "gpuherd") && words.count > 1 && text_equal(words.items[1], "borrow")))
        return ROLE_HOST;
    if (words_match(launchers, program))
        return ROLE_LAUNCHER;
    if (words_match(wrappers, program))
        return ROLE_WRAPPER;
    if (model_is_named(argv))
        return ROLE_SERVER;
    bool is_shell = argv->count > 0 && words_match(shells, text_base_name(argv->items[0]));
    for (size_t i = 1; is_shell && i < argv->count && argv->items[i][0] == '-'; i++)
        if (argv->items[i][1] != '-' && strchr(argv->items[i], 'c'))
            return ROLE_SCRIPT;
    return ROLE_PLAIN;
}

bool role_is_server(const string_list *argv)
{
    return model_is_known_server(argv) || (model_is_named(argv) && role_of(argv) == ROLE_SERVER);
}

bool role_is_same_program(const string_list *a, const string_list *b)
{
    AUTO_POOL struct pool pool = {0};
    const char *name = program_name(&pool, a);
    return *name ? text_equal(name, program_name(&pool, b)) : role_is_fork(a, b);
}

bool role_is_fork(const string_list *child_argv, const string_list *parent_argv)
{
    bool same = child_argv->count > 0 && child_argv->count == parent_argv->count;
    for (size_t i = 0; i < child_argv->count; i++) {
        if (words_match(multiprocessing_children, child_argv->items[i]))
            return true;
        same = same && text_equal(child_argv->items[i], parent_argv->items[i]);
    }
    return same;
}
