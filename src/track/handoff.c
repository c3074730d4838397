#include "track/handoff.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

/* "[auto:]BYTES", where -1 stands for no claim. */
#define VARIABLE "GPUHERD_HANDOFF"

void handoff_export(struct allowance allowance)
{
    AUTO_POOL struct pool pool = {0};
    int64_t bytes = allowance.claimed ? allowance.claim_bytes : -1;
    setenv(VARIABLE, pool_printf(&pool, "%s%" PRId64, allowance.is_auto ? "auto:" : "", bytes), 1);
}

struct allowance handoff_take(void)
{
    const char *text = getenv(VARIABLE);
    if (!text)
        return (struct allowance){0};
    const char *after_auto = text_after(text, "auto:");
    struct allowance allowance = {.is_auto = after_auto != NULL};
    allowance.claimed =
        text_to_integer(after_auto ? after_auto : text, 0, INT64_MAX, &allowance.claim_bytes);
    unsetenv(VARIABLE);
    return allowance;
}
