/* The agent's connection to its fleet: a thread that publishes heartbeats and reconnects. */
#pragma once

#include "agent/agent.h"

extern const struct agent_transport link_transport;
