/* heartbeats PORT COUNT OFFER SNAPSHOT
 *
 * Publishes the two documents once a second for each of COUNT nodes, evenly spread, and prints a
 * line after each round. The node's number replaces every ##### in them. */

#include "clock.h"
#include "wire.h"

#include <string.h>

#define MARK "#####"
#define SECOND_NS 1000000000LL

enum {
    BATCHES = 100
};

static void publish(FILE *server, const char *kind, const char *document, long node)
{
    fprintf(server, "PUB $KV.gpuherd.%s.n%05ld %zu\r\n", kind, node, strlen(document));
    for (const char *mark; (mark = strstr(document, MARK)); document = mark + strlen(MARK)) {
        fwrite(document, 1, (size_t)(mark - document), server);
        fprintf(server, "%05ld", node);
    }
    fprintf(server, "%s\r\n", document);
}

static void sleep_until(long long when_ns)
{
    struct timespec when = {when_ns / SECOND_NS, when_ns % SECOND_NS};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
}

int main(int argc, char **argv)
{
    static char buffer[1 << 16];
    if (argc != 5)
        errx(2, "usage: heartbeats PORT COUNT OFFER SNAPSHOT");
    long count = strtol(argv[2], NULL, 10);
    FILE *server = fdopen(wire_connect(argv[1]), "w");
    if (!server || setvbuf(server, buffer, _IOFBF, sizeof buffer) != 0)
        err(1, "buffer the connection");

    for (;;) {
        long long start_ns = now_ns();
        for (long batch = 0; batch < BATCHES; batch++) {
            for (long node = batch; node < count; node += BATCHES) {
                publish(server, "offer", argv[3], node);
                publish(server, "node", argv[4], node);
            }
            if (fflush(server) != 0)
                err(1, "publish");
            sleep_until(start_ns + (batch + 1) * SECOND_NS / BATCHES);
        }
        puts("round");
        fflush(stdout);
    }
}
