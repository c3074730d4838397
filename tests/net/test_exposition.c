#include <string.h>

#include "base/cleanup.h"
#include "net/exposition.h"
#include "unit.h"

TEST(series_past_the_limit_are_merged_and_none_is_lost)
{
    AUTO_POOL struct pool pool = {0};
    struct exposition page = {.pool = &pool};
    const struct gauge one = {"things", "Things.", reading_of(1), MERGE_SUM};
    for (int i = 0; i < 2000; i++) {
        const char *model = exposition_label(&page, NULL, "model", pool_printf(&pool, "%d", i / 2));
        exposition_add(&page, (struct labels){"gpu=\"0\"", model}, &one, 1);
    }

    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = must_have(open_memstream(&text, &size));
    exposition_print(&page, out);
    fclose(out);
    assert_string_equal(strstr(text, "model=\"255\""),
                        "model=\"255\"} 2\ngpuherd_things{gpu=\"0\",overflow=\"true\"} 1488\n");
}

RUN_TESTS(cmocka_unit_test(series_past_the_limit_are_merged_and_none_is_lost))
