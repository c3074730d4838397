#include "base/json_span.h"

#include "base/json.h"

#define LONGEST_ESCAPE 6
#define COUNT_DIGITS 15

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
}

static const char *skip_blanks(const char *at, const char *end)
{
    while (at < end && is_blank(*at))
        at++;
    return at;
}

/* These give what follows the value at `at`, or NULL if it does not end. */

static const char *skip_string(const char *at, const char *end)
{
    while ((at = memchr(at + 1, '"', (size_t)(end - at - 1)))) {
        const char *before = at;
        while (before[-1] == '\\')
            before--;
        if ((at - before) % 2 == 0)
            return at + 1;
    }
    return NULL;
}

static const char *skip_container(const char *at, const char *end)
{
    for (size_t depth = 0; at && at < end;) {
        char letter = *at;
        at = letter == '"' ? skip_string(at, end) : at + 1;
        depth += letter == '{' || letter == '[';
        if ((letter == '}' || letter == ']') && --depth == 0)
            return at;
    }
    return NULL;
}

static const char *skip_value(const char *at, const char *end)
{
    if (at == end)
        return NULL;
    if (*at == '"')
        return skip_string(at, end);
    if (*at == '{' || *at == '[')
        return skip_container(at, end);
    const char *start = at;
    while (at < end && !is_blank(*at) && *at != ',' && *at != '}' && *at != ']' && *at != '"')
        at++;
    return at > start ? at : NULL;
}

static bool accept(struct json_walk *walk, char letter)
{
    walk->at = skip_blanks(walk->at, walk->end);
    bool is_there = walk->at < walk->end && *walk->at == letter;
    walk->at += is_there;
    return is_there;
}

static bool take_value(struct json_walk *walk, struct bytes *out)
{
    const char *start = skip_blanks(walk->at, walk->end), *after = skip_value(start, walk->end);
    if (after)
        *out = bytes_between(start, walk->at = after);
    return after != NULL;
}

struct json_walk json_span_open(struct bytes text, char opener)
{
    if (!text.data)
        return (struct json_walk){.has_failed = true};
    struct json_walk walk = {text.data, text.data + text.size, opener == '{' ? '}' : ']', 0, 0};
    walk.has_failed = !accept(&walk, opener);
    walk.has_ended = !walk.has_failed && accept(&walk, walk.closer);
    return walk;
}

bool json_span_next(struct json_walk *walk, struct bytes *key, struct bytes *value)
{
    if (walk->has_ended || walk->has_failed)
        return false;
    bool is_sound = (walk->closer == ']' ||
                     (take_value(walk, key) && *key->data == '"' && accept(walk, ':'))) &&
                    take_value(walk, value) &&
                    (accept(walk, ',') || (walk->has_ended = accept(walk, walk->closer)));
    walk->has_failed = !is_sound;
    return is_sound;
}

struct bytes json_span_get(struct bytes object, const char *key)
{
    struct bytes name = {0}, value = {0};
    for (struct json_walk walk = json_span_open(object, '{'); json_span_next(&walk, &name, &value);)
        if (json_span_is(name, key))
            return value;
    return (struct bytes){0};
}

struct bytes json_span_first(struct bytes array)
{
    struct bytes value = {0};
    struct json_walk walk = json_span_open(array, '[');
    return json_span_next(&walk, &(struct bytes){0}, &value) ? value : (struct bytes){0};
}

bool json_span_text(struct bytes value, char *out, size_t size)
{
    if (value.size < 2 || value.data[0] != '"' || value.size - 2 > LONGEST_ESCAPE * size)
        return false;
    struct bytes text = {value.data + 1, value.size - 2};
    AUTO_JSON json_t *decoded = NULL;
    if (memchr(text.data, '\\', text.size)) {
        decoded = json_loadb(value.data, value.size, JSON_DECODE_ANY, NULL);
        text = (struct bytes){json_string_value(decoded), json_string_length(decoded)};
    }
    if (!text.data || text.size >= size || memchr(text.data, '\0', text.size))
        return false;
    *(char *)mempcpy(out, text.data, text.size) = '\0';
    return true;
}

int64_t json_span_count(struct bytes value)
{
    int64_t count = value.size > 0 && value.size <= COUNT_DIGITS ? 0 : -1;
    for (size_t i = 0; i < value.size && count >= 0; i++)
        count =
            value.data[i] >= '0' && value.data[i] <= '9' ? 10 * count + value.data[i] - '0' : -1;
    return count;
}

bool json_span_is_set(struct bytes value)
{
    return value.data && !bytes_equal(value, "null") && !bytes_equal(value, "false") &&
           !json_span_is(value, "") && !json_span_open(value, '[').has_ended &&
           !json_span_open(value, '{').has_ended;
}
