/*
 * Takes any command line, prints its PID and sleeps, so that it can pass for a model server.
 * PRETEND_CHILDREN="TITLE|TITLE|" gives it a child and a grandchild that have retitled themselves.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void become_child(char *titles)
{
    const char *title = strsep(&titles, "|");
    setenv("PRETEND_CHILDREN", titles ? titles : "", 1);
    setpgid(0, 0);
    /* A new title is written over the old command line, and NULs fill the rest. */
    execl("/proc/self/exe", title, "", "", "", "", (char *)NULL);
    err(1, "exec");
}

int main(int argc, char **argv)
{
    const char *titles = getenv("PRETEND_CHILDREN");
    if (argc > 0)
        prctl(PR_SET_NAME, basename(argv[0]));
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    if (titles && *titles && fork() == 0)
        become_child(strdup(titles));
    return pause();
}
