/* floor_track FILE...
 *
 * The least that a tracker of these files does: it keeps them open and reads each once a second.
 * It finds no process, parses nothing and writes nothing. */

#include <err.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_FILES = 1000
};

int main(int argc, char **argv)
{
    static int files[MAX_FILES];
    static char text[65536];
    int count = argc - 1;
    if (count > MAX_FILES)
        errx(2, "at most %d files", MAX_FILES);
    for (int i = 0; i < count; i++) {
        files[i] = open(argv[i + 1], O_RDONLY);
        if (files[i] < 0)
            err(1, "%s", argv[i + 1]);
    }

    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (;; due.tv_sec++) {
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        for (int i = 0; i < count; i++)
            if (pread(files[i], text, sizeof text, 0) < 0)
                err(1, "%s", argv[i + 1]);
    }
}
