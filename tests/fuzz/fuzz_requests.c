/* A request's body, as JSON and as a form. Where jansson can parse it, both must find one model. */
#include "base/json.h"
#include "fuzz.h"
#include "gateway/body.h"
#include "gateway/resume.h"

static void check_span(struct bytes body, const struct body_facts *facts)
{
    struct bytes span = facts->model_span;
    REQUIRE(span.data >= body.data && span.data + span.size <= body.data + body.size);
    REQUIRE(!facts->opening.data || body_conversation(facts) != 0);
}

void fuzz(const struct input *input)
{
    /* With no NUL after it, so that reading past its end shows. */
    struct bytes body = {memcpy(pool_alloc(input->pool, input->size, 1), input->data, input->size),
                         input->size};
    struct error err = {""};
    struct body_facts facts;
    AUTO_JSON json_t *parsed = json_loadb(body.data, body.size, 0, NULL);
    const char *model = json_string_value(json_object_get(parsed, "model"));
    if (body_inspect(body, NULL, &facts, &err) == 0) {
        check_span(body, &facts);
        REQUIRE(!json_object_get(parsed, "model") || (model && strcmp(model, facts.model) == 0));
    } else {
        REQUIRE(!model || strlen(model) > MODEL_NAME_LIMIT || strstr(err.text, "more than once"));
    }

    /* The first line serves as the Content-Type's parameters too. */
    const char *type = pool_printf(input->pool, "multipart/form-data; %.*s; boundary=xyz",
                                   (int)strcspn(input->data, "\r"), input->data);
    if (body_inspect(body, type, &facts, &err) == 0)
        check_span(body, &facts);

    struct stream stream = {
        .has_begun = true, .has_output = true, .tokens = 2, .text = {"a\\n", 3, 0}};
    AUTO_BUFFER struct buffer request = {0};
    const char *path = input->size % 2 ? "/v1/chat/completions" : "/v1/completions";
    if (resume_plan(path, body, &stream, &request, &err) == RESUME_WITH_REQUEST)
        REQUIRE(strstr(request.data, "a\\n\""));
}
