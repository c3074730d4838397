/* race ROUNDS COMMAND... ::: COMMAND...
 *
 * Times commands from spawn to exit, and prints one line of nanoseconds a round. They take turns,
 * and the order rotates, so that a change in the machine's load falls on all of them alike. */

#include "clock.h"

#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_COMMANDS = 8
};

static int split_commands(char **words, char **commands[MAX_COMMANDS])
{
    int count = 0;
    commands[count++] = words;
    for (; *words; words++) {
        if (strcmp(*words, ":::") != 0)
            continue;
        if (count == MAX_COMMANDS)
            errx(2, "at most %d commands", MAX_COMMANDS);
        *words = NULL;
        commands[count++] = words + 1;
    }
    return count;
}

static long long time_ns(char **command, const posix_spawn_file_actions_t *actions)
{
    pid_t pid;
    int status;
    long long start_ns = now_ns();
    if (!command[0])
        errx(2, "empty command");
    if (posix_spawnp(&pid, command[0], actions, NULL, command, environ) != 0)
        errx(1, "cannot start %s", command[0]);
    if (waitpid(pid, &status, 0) != pid || status != 0)
        errx(1, "%s failed", command[0]);
    return now_ns() - start_ns;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: race ROUNDS COMMAND... ::: COMMAND...");
    long rounds = strtol(argv[1], NULL, 10);
    char **commands[MAX_COMMANDS];
    int count = split_commands(argv + 2, commands);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

    for (long round = 0; round < rounds; round++) {
        long long elapsed_ns[MAX_COMMANDS] = {0};
        for (int turn = 0; turn < count; turn++) {
            long i = (round + turn) % count;
            elapsed_ns[i] = time_ns(commands[i], &actions);
        }
        for (int i = 0; i < count; i++)
            printf("%lld%c", elapsed_ns[i], i + 1 < count ? ' ' : '\n');
    }
    posix_spawn_file_actions_destroy(&actions);
    return 0;
}
