/* `agent` and `gateway`, as gpuherd-server runs them alone and gpuherd-fleet in a fleet. */
#pragma once

#include "agent/agent.h"
#include "gateway/gateway.h"
#include "options/args.h"

/* The transport is NULL in the program that has none. These return only on bad usage. */
int servers_run_agent(const struct args *args, const struct agent_transport *transport);
int servers_run_gateway(const struct args *args, const struct fleet_transport *transport);
