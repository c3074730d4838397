/* A job that prints the time as its first act, waits for the end of its input, and prints the
 * time again as its last. */

#include "clock.h"

#include <stdio.h>
#include <unistd.h>

int main(void)
{
    dprintf(STDOUT_FILENO, "%lld\n", now_ns());
    while (getchar() != EOF)
        continue;
    dprintf(STDOUT_FILENO, "%lld\n", now_ns());
    return 0;
}
