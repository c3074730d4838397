#include "policy/role.h"

#include "base/text.h"
#include "policy/model.h"
#include "policy/words.h"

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

static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", "fish", "*csh", NULL};

static const char *const python_offshoots[] = {"from multiprocessing.*", NULL};

/* With neither a script nor a command, a shell waits for its user. */
static bool is_interactive_shell(const string_list *argv)
{
    for (size_t i = 1; i < argv->count; i++)
        if (argv->items[i][0] != '-')
            return false;
    return argv->count > 0 && words_match(shells, text_base_name(argv->items[0]));
}

enum role role_of(const string_list *argv)
{
    if (model_is_server(argv))
        return ROLE_SERVER;
    if (is_interactive_shell(argv))
        return ROLE_HOST;
    AUTO_POOL struct pool pool = {0};
    string_list words = words_of_program(&pool, argv);
    const char *program = words.count > 0 ? text_base_name(words.items[0]) : "";
    if (words_match(hosts, program) ||
        (text_equal(program, "gpuherd") && words.count > 1 && text_equal(words.items[1], "borrow")))
        return ROLE_HOST;
    return words_match(launchers, program) ? ROLE_LAUNCHER : ROLE_PLAIN;
}

bool role_is_offshoot(const string_list *child_argv, const string_list *parent_argv)
{
    bool same = child_argv->count > 0 && child_argv->count == parent_argv->count;
    for (size_t i = 0; i < child_argv->count; i++) {
        if (words_match(python_offshoots, child_argv->items[i]))
            return true;
        same = same && text_equal(child_argv->items[i], parent_argv->items[i]);
    }
    return same;
}
