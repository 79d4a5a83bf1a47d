/* The types that the table of keys is made of. */
#pragma once

#include "rules/keys.h"

/* In scalar_types.c. */
extern const struct value_type keyword_type, switch_type, number_type, prefix_length_type,
    status_type, seconds_type, limit_type, burst_type, key_spec_type, word_type, message_type,
    file_type, header_name_type;

/* In list_types.c. */
extern const struct value_type interfaces_type, prefixes_type, clients_type, members_type,
    files_type, methods_type, hosts_type, paths_type, headers_type, origins_type;

/* In port_types.c. */
extern const struct value_type ports_type, ssh_ports_type, endpoint_type, fleet_server_type;
