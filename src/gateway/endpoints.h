/* The gateway's paths: those that it answers itself, and those that go to a server. */
#pragma once

#include "gateway/exchange.h"

struct http_handler endpoints_handler(struct gateway *gateway);
