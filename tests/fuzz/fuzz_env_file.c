/* The file of `borrow --env-file`, and the words of its values. */
#include <string.h>

#include "fuzz.h"
#include "service/env_file.h"

/* Any value comes back whole from between single quotes. */
static void check_quoting(struct pool *pool, const char *value)
{
    struct error err;
    string_list words = {0};
    env_file_split_words(pool, value, &words, &err);
    if (strchr(value, '\''))
        return;
    words.count = 0;
    REQUIRE(env_file_split_words(pool, pool_printf(pool, "'%s'", value), &words, &err) == 0);
    REQUIRE(words.count == 1 && strcmp(words.items[0], value) == 0);
}

void fuzz(const struct input *input)
{
    AUTO_LINES struct lines lines = input_lines(input, ENV_FILE_LIMIT);
    struct env_file file;
    struct error err;
    if (env_file_parse(input->pool, &lines, &file, &err) < 0) {
        REQUIRE(strstr(err.text, lines.path));
        return;
    }
    REQUIRE(file.settings.count <= ENV_ASSIGNMENT_LIMIT);
    FOR_EACH(setting, file.settings) {
        REQUIRE(*setting->name && strlen(setting->value) <= ENV_VALUE_LIMIT);
        check_quoting(input->pool, setting->value);
    }
}
