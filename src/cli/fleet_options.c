#include "cli/fleet_options.h"

#include "sys/helper.h"
#include "sys/program.h"

const struct option_spec fleet_options[] = {
    {"fleet", 0, OPTION_TEXT, "URL", .help = "The fleet's NATS server, such as nats://hub:4222"},
    {0},
};

const struct option_spec cgroup_options[] = {
    {"cgroup", 0, OPTION_TEXT, "DIR",
     .help = "Each GROUP/INSTANCE cgroup beneath this is a worker"},
    {0},
};

int fleet_hand_over(const struct args *args)
{
    struct error err;
    const char *helper = NULL;
    if (helper_find(args->pool, "gpuherd-fleet", "libnats and libevent", &helper, &err) == 0) {
        string_list argv = {0};
        strings_add(args->pool, &argv, helper);
        strings_add(args->pool, &argv, args->command->name);
        for (char *const *word = args->words; *word; word++)
            strings_add(args->pool, &argv, *word);
        program_exec(strings_to_argv(args->pool, &argv), &err);
    }
    return command_fail(args->command, &err);
}

struct place_request place_request_from_args(const struct args *args)
{
    return (struct place_request){
        .model = args_text(args, "model"),
        .memory_bytes = args_number(args, "memory"),
        .gpu_count = (int)args_number(args, "num-gpus"),
        .share = args_flag(args, "share"),
        .hold_ms = args_text(args, "hold") ? args_number(args, "hold") : USUAL_HOLD,
    };
}
