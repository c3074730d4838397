/* The options of the commands that can reach a fleet, and their parsing. */
#pragma once

#include "fleet/target.h"
#include "options/args.h"

extern const struct option_spec fleet_options[], all_nodes_options[], cgroup_options[];

/* Whether the command is for a fleet. An agent joins the one that is named, and needs no flag. */
bool fleet_is_wanted(const struct args *args);

int fleet_target_from_args(const struct args *args, struct target *out, struct error *err);

/* Checks the options, and hands over to gpuherd-fleet. Returns only if that fails. */
int fleet_exec_helper(const struct args *args);

/* The same for a command that serves, which without a fleet goes to gpuherd-server. */
int fleet_exec_server(const struct args *args);
