/* The variables by which a claim's descendants know that they are beneath it. */
#pragma once

#include "types/record.h"

/* The ancestors of whatever this process claims. */
string_list nesting_inherited(struct pool *pool, const record_list *claims);

/* Puts what this process starts from now on beneath the claim. */
void nesting_export(const struct record *claim);
