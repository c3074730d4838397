#include "report/report.h"

#include "cmd/commands.h"
#include "options/args.h"
#include "report/chart.h"

static const struct option_spec options[] = {
    {"output", 'o', OPTION_TEXT, "OUT.html",
     .help = "Where the page goes, or - for stdout; by default FILE, ending in .html"},
    {0},
};

static int report_main(const struct args *args)
{
    struct error err;
    if (args->operands.count == 0) {
        error_format(&err, "name a file of samples, as `gpuherd track -o FILE` writes");
        return command_misused(args->command, &err);
    }
    if (args->operands.count > COMPARED_LIMIT) {
        error_format(&err, "at most %d runs can be compared", COMPARED_LIMIT);
        return command_misused(args->command, &err);
    }
    int result = report_write(&args->operands, args_text(args, "output"), &err);
    return result < 0 ? command_fail(args->command, &err) : 0;
}

const struct command report_command = {
    .name = "report",
    .usage = "FILE... [-o OUT.html]",
    .summary = "Turn tracked samples into one self-contained page",
    .options = {options},
    .operands = OPERANDS_ANY,
    .examples = {{"Make a page of what `gpuherd track` wrote",
                  "gpuherd report run.jsonl -o run.html"},
                 {"Compare two runs", "gpuherd report before.jsonl after.jsonl -o both.html"}},
    .main = report_main,
};
