/* A gateway's connection to its fleet. Only gpuherd-fleet links this. */
#pragma once

#include "gateway/nodes.h"

extern const struct fleet_transport nats_transport;
