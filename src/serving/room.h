/* Whether a replica would fit on this machine, and which others would have to leave for it. */
#pragma once

#include "node/observer.h"
#include "types/placement.h"

/* By the last reading, which makes it a hint. */
bool room_is_free(const struct observation *seen, const struct place_request *request);

struct room_query {
    const struct place_request *request;
    string_list spared;     /* IDs of borrowers' claims that must stay */
    string_list leaving;    /* of claims that are on their way out */
    string_list candidates; /* of claims that may be ended, the first to go first */
};

/* Reads the machine afresh. False if it would not fit even without all of them. */
bool room_find(struct observer *observer, const struct room_query *query, struct pool *pool,
               string_list *to_end);
