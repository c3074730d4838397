#include "options/dispatch.h"

#include <string.h>

#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "options/config.h"
#include "options/flags.h"
#include "options/help.h"
#include "sys/descriptors.h"

/* Less than a job's context alone takes, and no more than the largest GPUs have in GiB. */
#define DOUBTFUL_SIZE (300 * MIB)

#define FEWEST_DESCRIPTORS 16

static void warn_of_bare_sizes(const struct args *args)
{
    bool quiet = args_lookup(args, "quiet") && args_flag(args, "quiet");
    FOR_EACH(setting, args->settings)
        if (!quiet && setting->spec->type == OPTION_SIZE && setting->number > 0 &&
            setting->number < DOUBTFUL_SIZE && !setting->text[strspn(setting->text, "0123456789.")])
            log_warn("--%s %s means %s MiB; write %sG for GiB, or %sM if you meant it",
                     setting->spec->name, setting->text, setting->text, setting->text,
                     setting->text);
}

/* Errors that follow from it can name any file, and some readings would only be missing. */
static void warn_of_few_descriptors(void)
{
    if (getdtablesize() < FEWEST_DESCRIPTORS)
        log_warn("`ulimit -n` is %d, and below %d gpuherd may fail or miss things", getdtablesize(),
                 FEWEST_DESCRIPTORS);
}

static int run(struct args *args, char *const words[])
{
    struct error err;
    const struct command *command = args->command;
    warn_of_few_descriptors();
    if (flags_read(args, words, &err) < 0 || (!args->wants_help && config_read(args, &err) < 0))
        return command_misused(command, &err);

    int exit_code = 0;
    if (args->wants_help) {
        help_print_command(args);
    } else {
        warn_of_bare_sizes(args);
        exit_code = command->main(args);
    }
    if (command_flush(&err) < 0 && exit_code == 0)
        return command_fail(command, &err);
    return exit_code;
}

/* Bad usage may have stopped the reading of flags before it came to this one. */
static bool may_not_fail(const struct args *args, char *const words[])
{
    const char *const *names = args->command->never_fails_with;
    string_list given = strings_from_argv(args->pool, words);
    for (size_t i = 0; i < ARRAY_SIZE(args->command->never_fails_with) && names[i]; i++)
        if (args_flag(args, names[i]) ||
            strings_contain(&given, pool_printf(args->pool, "--%s", names[i])))
            return true;
    return false;
}

int dispatch(const struct command *command, char *const words[])
{
    descriptors_reserve_standard();
    AUTO_POOL struct pool pool = {0};
    struct args args = args_create(&pool, command);
    int exit_code = run(&args, words);
    return may_not_fail(&args, words) ? 0 : exit_code;
}
