#include "cli/command.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "sys/program.h"

const struct command *const commands[] = {
    &status_command,
    &run_command,
    NULL,
};

const struct command *command_find(const char *name)
{
    const struct command *const *command = commands;
    while (*command && !text_equal((*command)->name, name))
        command++;
    return *command;
}

int command_fail(const struct command *command, const struct error *err)
{
    log_say("%s", err->text);
    return command->operands == OPERANDS_COMMAND ? EXIT_WRAPPER_FAILED : EXIT_FAILURE;
}

int command_misused(const struct command *command, const struct error *err)
{
    log_say("%s (see `gpuherd %s --help`)", err->text, command->name);
    return command->operands == OPERANDS_COMMAND ? EXIT_WRAPPER_FAILED : EXIT_USAGE;
}
