#include "cli/command.h"
#include "cli/json.h"
#include "datapath/live.h"

enum exit_status command_rules(const struct invocation *invocation)
{
    AUTO_INSTANCE struct instance *instance = NULL;
    AUTO_LIVE_RULES struct live_rules *live = NULL;

    if (instance_open(invocation->instance, INSTANCE_LOOK, &instance) ||
        live_rules_read(instance, &live))
        return EXIT_FAILED;
    if (invocation->flags[FLAG_JSON])
        print_json(json_ruleset(live->ruleset));
    else
        fputs(live->text, stdout);
    return EXIT_DONE;
}
