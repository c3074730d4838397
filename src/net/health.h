#pragma once

#include "base/error.h"
#include "base/list.h"

/* Checks the URL, and gives a command that asks it until it answers 200, and then exits with 0. */
int health_command(struct pool *pool, const char *url, string_list *argv, struct error *err);
