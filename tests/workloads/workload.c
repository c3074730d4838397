/* workload SHAPE [NUMBER...]
 *
 * Jobs whose use of the machine is known, in the shapes that trackers get wrong. One that "holds"
 * prints "ready" and lives until its input ends. */
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pid_t must_fork(void)
{
    pid_t pid = fork();
    if (pid < 0)
        err(1, "fork");
    return pid;
}

static void reap_all(void)
{
    while (wait(NULL) > 0)
        continue;
}

static void wait_for_end_of(int fd)
{
    char byte;
    while (read(fd, &byte, 1) > 0)
        continue;
}

static void hold(void)
{
    dprintf(STDOUT_FILENO, "ready\n");
    wait_for_end_of(STDIN_FILENO);
}

static long cpu_used_us(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

/* Counts CPU time, so the amount is the same on a loaded machine. */
static void spin(long ms)
{
    while (cpu_used_us() < ms * 1000)
        for (volatile int i = 0; i < 20000; i++)
            continue;
}

static void spin_in_child(long ms)
{
    if (must_fork() == 0) {
        spin(ms);
        _exit(0);
    }
}

/* burn MS */
static void burn(long *numbers)
{
    spin(numbers[0]);
}

/* children COUNT MS: short children, two at a time. */
static void children(long *numbers)
{
    for (long i = 0; i < numbers[0]; i++) {
        if (i >= 2)
            wait(NULL);
        spin_in_child(numbers[1]);
    }
    reap_all();
}

/* orphans COUNT MS: one after another, each double-forked into a session of its own. */
static void orphans(long *numbers)
{
    for (long i = 0; i < numbers[0]; i++) {
        int life[2];
        if (pipe(life) < 0)
            err(1, "pipe");
        if (must_fork() == 0) {
            setsid();
            spin_in_child(numbers[1]);
            _exit(0);
        }
        close(life[1]);
        reap_all();
        wait_for_end_of(life[0]);
        close(life[0]);
    }
}

static void *fork_from_thread(void *ms)
{
    if (must_fork() == 0) {
        spin(*(long *)ms);
        hold();
        _exit(0);
    }
    reap_all();
    return NULL;
}

/* thread-child MS: a worker thread's child burns and holds. */
static void thread_child(long *numbers)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, fork_from_thread, numbers) != 0)
        errx(1, "cannot start a thread");
    pthread_join(thread, NULL);
}

/* unreaped MS: the same child under a parent that ignores SIGCHLD, and then outlives it. */
static void unreaped(long *numbers)
{
    signal(SIGCHLD, SIG_IGN);
    fork_from_thread(numbers);
    dprintf(STDOUT_FILENO, "gone\n");
    pause();
}

/* memory MIB COUNT: holds small pages, shared with that many children. */
static void memory(long *numbers)
{
    size_t size = (size_t)numbers[0] << 20;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        err(1, "mmap");
    madvise(pages, size, MADV_NOHUGEPAGE);
    memset(pages, 1, size);
    for (long i = 0; i < numbers[1]; i++) {
        if (must_fork() == 0) {
            wait_for_end_of(STDIN_FILENO);
            _exit(0);
        }
    }
    hold();
    reap_all();
}

static _Noreturn void doze(long wake_ms)
{
    for (;;) {
        if (wake_ms > 0)
            usleep((useconds_t)wake_ms * 1000);
        else
            pause();
    }
}

/* crowd COUNT WAKE_MS: that many processes in all, which wake this often (0: never) until killed.
 */
static void crowd(long *numbers)
{
    for (long i = 1; i < numbers[0]; i++)
        if (must_fork() == 0)
            doze(numbers[1]);
    dprintf(STDOUT_FILENO, "ready\n");
    doze(numbers[1]);
}

/* signals: prints its PID, then each signal that it gets, and exits with 7 after SIGUSR2. */
static void signals(long *numbers)
{
    (void)numbers;
    static const int caught[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++)
        sigaddset(&set, caught[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);

    dprintf(STDOUT_FILENO, "pid=%d ready\n", getpid());
    for (int number = 0; number != SIGUSR2 && sigwait(&set, &number) == 0;)
        dprintf(STDOUT_FILENO, "got %d\n", number);
    exit(7);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int number_count;
        void (*run)(long *numbers);
    } shapes[] = {
        {"burn", 1, burn},         {"children", 2, children},
        {"orphans", 2, orphans},   {"thread-child", 1, thread_child},
        {"unreaped", 1, unreaped}, {"memory", 2, memory},
        {"crowd", 2, crowd},       {"signals", 0, signals},
    };
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        if (argc != 2 + shapes[i].number_count || strcmp(argv[1], shapes[i].name) != 0)
            continue;
        long numbers[2] = {0};
        for (int n = 0; n < shapes[i].number_count; n++)
            numbers[n] = strtol(argv[2 + n], NULL, 10);
        shapes[i].run(numbers);
        return 0;
    }
    errx(2, "usage: workload SHAPE [NUMBER...]");
}
