/* A command's options, gathered from every layer. */
#pragma once

#include "base/list.h"
#include "options/command.h"

/* Each beats those before it. */
enum layer {
    LAYER_DEFAULT,
    LAYER_SYSTEM,
    LAYER_USER,
    LAYER_ENVIRONMENT,
    LAYER_FLAG
};

struct setting {
    const struct option_spec *spec;
    enum layer layer;
    const char *text; /* NULL if it has no value */
    int64_t number;   /* bytes, milliseconds, a choice's position, or a switch's 0 or 1 */
    string_list texts;
    unsigned line; /* if it is from a file of sections */
};

struct args {
    const struct command *command;
    struct pool *pool;
    LIST_OF(struct setting) settings;
    char *const *words; /* as they were typed, after the command's name */
    string_list operands;
    bool wants_help;
};

/* Every option at its default. */
struct args args_create(struct pool *pool, const struct command *command);

struct setting *args_lookup(const struct args *args, const char *name);

/* As args_lookup, with an error that suggests what was meant. */
int args_find(const struct args *args, const char *name, struct setting **out, struct error *err);

/* Checks the text, and keeps it unless a higher layer has spoken. NULL brings back the default. */
int args_set(struct args *args, struct setting *setting, enum layer layer, const char *text,
             struct error *err);

/* The value of an option that the command has. */
const char *args_text(const struct args *args, const char *name);
const string_list *args_texts(const struct args *args, const char *name);
int64_t args_number(const struct args *args, const char *name);
bool args_flag(const struct args *args, const char *name);

/* The layer that gave the option its value, or LAYER_DEFAULT if it has none. */
enum layer args_layer(const struct args *args, const char *name);

/* The word's position, in any case, among choices such as "a|b|c"; or -1. */
int64_t args_position(const char *choices, const char *word);
