/* Claims with no command. */
#pragma once

#include "run/seeker.h"

/* Makes the wish one for a claim that ends with this process, which may be anybody's. */
int reservation_bind(struct pool *pool, struct wish *wish, pid_t pid, struct error *err);

void reservation_print(struct seeker *seeker, bool json);

/* Ends the reservation or lease with this ID, or with NULL all the caller's. Gives how many. */
int reservation_release(const char *id, struct error *err);
