/*
 * occupant whole|shared MS
 *
 * A job that finds out for itself whether it has its GPUs as promised: it locks the file gpu-N for
 * each, and notes in the file `visits` how that went. The locks end with it, however it ends.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    int visits = open("visits", O_WRONLY | O_APPEND);
    if (argc != 3 || !list || visits < 0)
        errx(2, "usage: CUDA_VISIBLE_DEVICES=LIST occupant whole|shared MS");

    int mode = strcmp(argv[1], "whole") == 0 ? LOCK_EX : LOCK_SH;
    for (const char *gpu; (gpu = strsep(&list, ","));) {
        char name[64];
        snprintf(name, sizeof name, "gpu-%s", gpu);
        int lock = open(name, O_RDONLY);
        if (lock < 0)
            err(2, "%s", name);
        dprintf(visits, "%s %s %s %d\n", flock(lock, mode | LOCK_NB) == 0 ? "entered" : "collided",
                argv[1], name, getpid());
    }
    return poll(NULL, 0, (int)strtol(argv[2], NULL, 10));
}
