/* notify URL TITLE BODY COMMAND...: sends one detached notification, then becomes the command. */
#include "base/log.h"
#include "net/ntfy.h"
#include "sys/program.h"

int main(int argc, char *argv[])
{
    if (argc < 5)
        return EXIT_USAGE;
    struct error err;
    struct ntfy_target target = {.url = argv[1]};
    if (ntfy_send_detached(&target, NTFY_HIGH, argv[2], argv[3], &err) == 0)
        program_exec(argv + 4, &err);
    log_say("%s", err.text);
    return EXIT_WRAPPER_FAILED;
}
