#include "track/handoff.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

/* "CLAIM-FD IS-AUTO CLAIM-BYTES" */
#define VARIABLE "GPUHERD_HANDOFF"

void handoff_export(struct handoff handoff)
{
    AUTO_POOL struct pool pool = {0};
    struct allowance given = handoff.allowance;
    setenv(VARIABLE,
           pool_printf(&pool, "%d %d %" PRId64, handoff.claim_fd, given.is_auto, given.claim_bytes),
           1);
}

struct handoff handoff_take(void)
{
    AUTO_POOL struct pool pool = {0};
    const char *text = getenv(VARIABLE);
    string_list words = strings_split(&pool, text ? text : "", " ");
    unsetenv(VARIABLE);

    int64_t fd = -1, bytes = 0;
    if (words.count != 3 || !text_to_integer(words.items[0], -1, INT32_MAX, &fd) ||
        !text_to_integer(words.items[2], 0, INT64_MAX, &bytes))
        return (struct handoff){.claim_fd = -1};
    return (struct handoff){
        .allowance = {.claimed = fd >= 0,
                      .is_auto = text_equal(words.items[1], "1"),
                      .claim_bytes = fd >= 0 ? bytes : 0},
        .claim_fd = fcntl((int)fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
    };
}
