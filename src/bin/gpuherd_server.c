/* gpuherd-server: gpuherd execs it, with the same arguments, for an agent or a gateway with no
 * fleet. */
#include "cmd/commands.h"
#include "cmd/helper_program.h"
#include "cmd/servers.h"

static int agent_main(const struct args *args)
{
    return servers_run_agent(args, NULL);
}

static int gateway_main(const struct args *args)
{
    return servers_run_gateway(args, NULL);
}

int main(int argc, char *argv[])
{
    static const struct helper_command served[] = {{&agent_command, agent_main},
                                                   {&gateway_command, gateway_main}};
    return helper_program_main(served, ARRAY_SIZE(served), argc, argv);
}
