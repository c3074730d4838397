/* Parses a config.env: the subset of shell syntax that sets variables. Nothing is ever run. */
#pragma once

#include "base/list.h"
#include "sys/lines.h"

enum {
    ENV_FILE_LIMIT = 65536,  /* bytes */
    ENV_VALUE_LIMIT = 16384, /* bytes, with references replaced */
    ENV_ASSIGNMENT_LIMIT = 500,
};

struct env_setting {
    const char *name, *value;
    unsigned line; /* of its last assignment */
    bool exported; /* by the file, or by being in the environment already */
    bool used;     /* by a reference or by env_file_use */
};

struct env_file {
    const char *path;
    LIST_OF(struct env_setting) settings;
    string_list warnings; /* each starts with "PATH:LINE: " */
};

/* A reference is to an earlier setting, else to this process's environment. */
int env_file_parse(struct pool *pool, struct lines *lines, struct env_file *out, struct error *err);

/* Marks the setting as used. NULL if it is missing or empty. */
const struct env_setting *env_file_use(struct env_file *file, const char *name);

/* Appends a value's words, minding quotes, backslashes, comments and ~. A `$` stays as it is. */
int env_file_split_words(struct pool *pool, const char *text, string_list *words,
                         struct error *err);
