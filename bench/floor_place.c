/* floor_place PORT COUNT
 *
 * The least that `place --fleet` must do: receive the offers of COUNT nodes. It parses none of
 * them, and asks no agent. */

#include "wire.h"

#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char buffer[1 << 18], line[1 << 17];
    char request[256];
    if (argc != 3)
        errx(2, "usage: floor_place PORT COUNT");
    int fd = wire_connect(argv[1]);
    int size = snprintf(request, sizeof request,
                        "{\"stream_name\":\"KV_gpuherd\",\"config\":{\"ack_policy\":\"none\","
                        "\"deliver_subject\":\"floor.%d\",\"inactive_threshold\":100000000,"
                        "\"filter_subject\":\"$KV.gpuherd.offer.>\"}}",
                        getpid());
    dprintf(fd, "SUB floor.%d 1\r\nPUB $JS.API.CONSUMER.CREATE.KV_gpuherd unheard %d\r\n%s\r\n",
            getpid(), size, request);

    FILE *server = fdopen(fd, "r");
    if (!server || setvbuf(server, buffer, _IOFBF, sizeof buffer) != 0)
        err(1, "buffer the connection");
    long missing = strtol(argv[2], NULL, 10);
    while (fgets(line, sizeof line, server))
        if (strncmp(line, "MSG ", 4) == 0 && --missing == 0)
            return fclose(server);
    errx(1, "the server hung up");
}
