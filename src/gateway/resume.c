#include "gateway/resume.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/json_span.h"
#include "base/text.h"

#define CHAT_PATH "/v1/chat/completions"
#define COMPLETION_PATH "/v1/completions"

bool resume_knows_path(const char *path)
{
    return text_equal(path, CHAT_PATH) || text_equal(path, COMPLETION_PATH);
}

static bool asks_for_several(struct bytes body)
{
    return json_span_count(json_span_get(body, "n")) > 1 ||
           json_span_count(json_span_get(body, "n_cmpl")) > 1 ||
           json_span_count(json_span_get(body, "best_of")) > 1;
}

/* A grammar would start again from its beginning, and a tool call may lie half read in the text. */
static const char *find_obstacle(struct bytes body)
{
    static const char *const constraints[] = {
        "grammar",        "json_schema",        "guided_json",    "guided_regex", "guided_choice",
        "guided_grammar", "structured_outputs", "structural_tag", "regex",        "ebnf"};
    if (json_span_is_set(json_span_get(body, "tools")) ||
        json_span_is_set(json_span_get(body, "functions")))
        return "it may call tools";
    struct bytes format = json_span_get(body, "response_format");
    bool is_constrained =
        json_span_is_set(format) && !json_span_is(json_span_get(format, "type"), "text");
    for (size_t i = 0; i < ARRAY_SIZE(constraints); i++)
        is_constrained |= json_span_is_set(json_span_get(body, constraints[i]));
    if (is_constrained)
        return "its output is constrained";
    if (asks_for_several(body))
        return "it has several choices";
    return json_span_is_set(json_span_get(body, "echo")) ? "it echoes its prompt" : NULL;
}

/* False if the limit has been reached. */
static bool lower_limits(json_t *request, int64_t tokens)
{
    static const char *const limits[] = {"max_tokens", "max_completion_tokens", "n_predict",
                                         "min_tokens"};
    bool has_more = true;
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        struct reading limit = json_get_reading(request, limits[i]);
        if (limit.value <= 0)
            continue;
        int64_t left = MAX(0, (int64_t)limit.value - tokens);
        json_object_set_new(request, limits[i], json_integer(left));
        has_more &= left > 0 || text_equal(limits[i], "min_tokens");
    }
    return has_more;
}

static bool append_to(json_t *string, const json_t *text)
{
    AUTO_BUFFER struct buffer joined = {0};
    buffer_add(&joined, json_string_value(string), json_string_length(string));
    buffer_add(&joined, json_string_value(text), json_string_length(text));
    return json_string_setn(string, joined.data, joined.size) == 0;
}

/* Servers differ on whether they continue a last message of the assistant's that has no flag. */
static bool add_to_chat(json_t *request, json_t *text)
{
    json_t *messages = json_object_get(request, "messages");
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (json_is_true(json_object_get(request, "continue_final_message")))
        return append_to(json_object_get(last, "content"), text);
    if (!last || text_equal(json_string_value(json_object_get(last, "role")), "assistant"))
        return false;
    json_array_append_new(messages, json_pack("{s:s, s:O}", "role", "assistant", "content", text));
    json_object_set_new(request, "continue_final_message", json_true());
    json_object_set_new(request, "add_generation_prompt", json_false());
    return true;
}

int resume_plan(const char *path, struct bytes body, const struct stream *stream,
                struct buffer *out, struct error *err)
{
    if (!stream->has_output) {
        buffer_add(out, body.data, body.size);
        return RESUME_WITH_REQUEST;
    }
    if (stream->has_finished && !stream->has_several && !asks_for_several(body))
        return RESUME_IS_COMPLETE;
    const char *obstacle = find_obstacle(body);
    obstacle = obstacle              ? obstacle
               : stream->has_several ? "it has several choices"
                                     : stream->obstacle;
    if (obstacle || !stream->has_begun)
        return error_say(err, ENOTSUP, "%s", obstacle ? obstacle : "its events are not OpenAI's");

    AUTO_BUFFER struct buffer quoted = {0};
    buffer_printf(&quoted, "\"%s\"", buffer_bytes(&stream->text).data);
    AUTO_JSON json_t *text =
        json_loadb(quoted.data, quoted.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    AUTO_JSON json_t *request = json_loadb(body.data, body.size, JSON_ALLOW_NUL, NULL);
    if (!text || !request || quoted.size != stream->text.size + 2)
        return error_say(err, ENOTSUP, "its request or its text is not valid JSON");
    if (!lower_limits(request, stream->tokens))
        return RESUME_IS_COMPLETE;
    if (text_equal(path, CHAT_PATH) ? !add_to_chat(request, text)
                                    : !append_to(json_object_get(request, "prompt"), text))
        return error_say(err, ENOTSUP, "its prompt is not of a form that can be continued");
    AUTO_FREE char *line = json_line(request);
    buffer_add_text(out, line);
    return RESUME_WITH_REQUEST;
}
