/* The few hundred bytes from which a fleet's `place` guesses whether a node is worth asking. */
#pragma once

#include "base/json.h"
#include "types/placement.h"
#include "types/snapshot.h"

json_t *offer_json(const struct snapshot *snapshot, const struct records *records,
                   const worker_list *workers);

struct prospect {
    enum place_action action; /* what the node would probably answer */
    int64_t cost;             /* among those of one action, lower is better; ties are common */
};

/* The offer is an object from anybody. False if it is malformed. */
bool offer_judge(const json_t *offer, const struct place_request *request, struct prospect *best,
                 struct prospect *without_worker);
