#include "base/log.h"
#include "cli/dispatch.h"
#include "cli/shared_options.h"
#include "policy/command.h"
#include "run/acquire.h"
#include "sys/program.h"

static const struct option_spec options[] = {
    {"pin", .help = "Bind the command to the CPUs that are near its GPUs"},
    {"lease", 0, OPTION_TEXT, "ID", .help = "Take over the GPUs that `gpuherd place` has leased"},
    {"dry-run", .help = "Say what would be picked and why, and run nothing"},
    {"json", .help = "With --dry-run or --status, print JSON"},
    {"status", .help = "The same as `gpuherd status`"},
    {0},
};

static int show_status(const struct args *args)
{
    char *words[3] = {0};
    size_t count = 0;
    if (args_flag(args, "json"))
        words[count++] = "--json";
    if (args_layer(args, "driver-timeout") == LAYER_FLAG)
        words[count++] =
            pool_printf(args->pool, "--driver-timeout=%s", args_text(args, "driver-timeout"));
    return dispatch(&status_command, words);
}

static int check_usage(const struct args *args, struct error *err)
{
    if (args->operands.count == 0)
        return error_say(err, EINVAL, "run needs a command, as in `gpuherd run python train.py`");
    static const char *const settled_by_lease[] = {"gpu", "num-gpus", "min-gpus", "max-gpus",
                                                   "memory"};
    for (size_t i = 0; i < ARRAY_SIZE(settled_by_lease) && args_text(args, "lease"); i++)
        if (args_layer(args, settled_by_lease[i]) == LAYER_FLAG)
            return error_say(err, EINVAL,
                             "--lease settles the GPUs and their memory, so leave out --%s",
                             settled_by_lease[i]);
    if (args_layer(args, "json") == LAYER_FLAG)
        return error_say(err, EINVAL, "--json needs --dry-run or --status");
    return 0;
}

static int run_main(const struct args *args)
{
    if (args_flag(args, "status"))
        return show_status(args);
    struct error err;
    struct wish wish;
    if (wish_from_args(args, &wish, &err) < 0)
        return command_misused(args->command, &err);
    wish.lease = args_text(args, "lease");
    wish.pin = args_flag(args, "pin");
    wish.ntfy =
        (struct ntfy_target){args_text(args, "ntfy"), args_text(args, "ntfy-token-file"), NULL};
    wish.wait &= !wish.lease;
    if (args_flag(args, "dry-run"))
        return acquire_dry_run(&wish, args_flag(args, "json"));
    if (check_usage(args, &err) < 0 || (wish.ntfy.url && ntfy_check(&wish.ntfy, &err) < 0))
        return command_misused(args->command, &err);

    /* Nobody should wait for hours to learn of a typing error. */
    int result = program_check(args->operands.items[0], &err);
    if (result == 0) {
        wish.command = command_text(args->pool, &args->operands);
        AUTO_SEEKER struct seeker seeker = {0};
        int exit_code = acquire_gpus(&seeker, &wish);
        if (exit_code != 0)
            return exit_code;
        acquire_enter(&seeker);
        result = program_exec(strings_to_argv(args->pool, &args->operands), &err);
    }
    log_say("%s", err.text);
    return program_exit_code(result);
}

const struct command run_command = {
    .name = "run",
    .usage = "[options] [--] COMMAND...",
    .summary = "Run a command on GPUs that fit, or queue it",
    .options = {selection_options, options, ntfy_options, driver_options},
    .operands = OPERANDS_COMMAND,
    .main = run_main,
};
