#include "cmd/run_fleet.h"

#include <signal.h>

#include "cmd/selection_options.h"
#include "service/env_file.h"

const struct option_spec remote_options[] = {
    {"ssh", 0, OPTION_TEXT, "CMD", "With --fleet, what logs in to the node", .fallback = "ssh"},
    {"signal", 0, OPTION_INTEGER, "N",
     "With --lease, send this signal to its job and run nothing, as --fleet does for Ctrl-C",
     .min = 1, .max = SIGSYS},
    {0},
};

static int check_flags(const struct args *args, struct error *err)
{
    static const char *const local[] = {"gpu",          "min-gpus",    "max-gpus", "min-memory",
                                        "require-idle", "max-util",    "policy",   "priority",
                                        "ntfy",         "reservation", "dry-run",  "json"};
    for (size_t i = 0; i < ARRAY_SIZE(local); i++)
        if (args_layer(args, local[i]) == LAYER_FLAG)
            return error_say(err, EINVAL, "--%s works only on this machine, and not with --fleet",
                             local[i]);
    if (memory_is_auto(args) || (args_text(args, "num-gpus") && !args_number(args, "num-gpus")))
        return error_say(err, EINVAL,
                         "with --fleet, --memory and --num-gpus need a number above 0");
    if (args->operands.count == 0)
        return error_say(err, EINVAL, "run needs a command, as in `gpuherd run python train.py`");
    return 0;
}

int run_fleet_from_args(const struct args *args, struct place_request *request,
                        struct remote_job *job, struct error *err)
{
    struct claim_spec spec;
    int result = check_flags(args, err);
    if (result < 0 || (result = claim_spec_from_args(args, &spec, err)) < 0)
        return result;
    *request = (struct place_request){
        .new_memory_bytes = spec.request.demand.claim_bytes,
        .gpu_count = MAX(1, spec.request.min_gpus),
        .gpu_type = spec.request.gpu_type,
        .strict = spec.request.strict,
        .mostly_free = spec.request.demand.mostly_free,
        .lease_ms = DEFAULT_LEASE,
    };
    *job = (struct remote_job){.command = args->operands};
    static const char *const passed_on[] = {"track", "job-name", "time", "tree", "pin", "quiet"};
    for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++)
        if (args_text(args, passed_on[i]) && args_layer(args, passed_on[i]) > LAYER_DEFAULT)
            strings_add(
                args->pool, &job->flags,
                pool_printf(args->pool, "--%s=%s", passed_on[i], args_text(args, passed_on[i])));
    result = env_file_split_words(args->pool, args_text(args, "ssh"), &job->ssh, err);
    if (result == 0 && job->ssh.count == 0)
        result = error_say(err, EINVAL, "it names no program");
    return result < 0 ? error_wrap(err, result, "--ssh") : 0;
}
