/* What the fuzzers share. Each defines `fuzz`, and says with REQUIRE what must always hold. */
#pragma once

#include <stdio.h>

#include "base/pool.h"
#include "sys/lines.h"

struct input {
    struct pool *pool; /* cleared after each input */
    const char *data;  /* a NUL follows it, and it may hold others */
    size_t size;
};

void fuzz(const struct input *input);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A copy, for a parser that cuts up its text. */
char *input_copy(const struct input *input);

/* The path of a file that holds the input. It is the same for every input. */
const char *input_path(const struct input *input);

struct lines input_lines(const struct input *input, size_t limit);

/* A stream whose text `output_text` gives, once. */
FILE *output_open(void);
const char *output_text(struct pool *pool);

/* Whether a terminal would act on nothing in it but newlines. */
bool is_inert(const char *text);
