/* Who may use the gateway. */
#pragma once

#include "gateway/exchange.h"

/* Finds the request's client, or refuses the request. `is_page` lets a browser's dialog give the
 * key. */
bool access_admit(struct exchange *exchange, bool is_page);
