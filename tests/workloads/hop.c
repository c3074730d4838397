/* hop FILE
 *
 * Ignores SIGTERM, and moves to a new PID and session a thousand times a second, so that a list of
 * processes is out of date when it is used. It ends when the file is removed. */
#include <err.h>
#include <signal.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: hop FILE");
    signal(SIGTERM, SIG_IGN);
    while (access(argv[1], F_OK) == 0 && fork() == 0) {
        setsid();
        usleep(1000);
    }
    return 0;
}
