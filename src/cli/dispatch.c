#include "cli/dispatch.h"

#include <stdio.h>

#include "cli/config.h"
#include "cli/flags.h"
#include "cli/help.h"

int dispatch(const struct command *command, char *const words[])
{
    AUTO_POOL struct pool pool = {0};
    struct error err;
    struct args args = args_create(&pool, command);
    if (flags_read(&args, words, &err) < 0 || (!args.wants_help && config_read(&args, &err) < 0))
        return command_misused(command, &err);

    int exit_code = 0;
    if (args.wants_help)
        help_print_command(&args);
    else
        exit_code = command->main(&args);
    if ((fflush(stdout) == EOF || ferror(stdout)) && exit_code == 0) {
        (void)error_set(&err, errno, "cannot write the output");
        return command_fail(command, &err);
    }
    return exit_code;
}
