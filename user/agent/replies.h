/* Sends what the one renderer, reply.h, writes. */
#pragma once

#include "agent/http.h"
#include "datapath/instance.h"

/* Sets the facts' origin and adds their flags, from what the request says. */
void replies_read_request(const struct config *config, const struct http_call *call,
                          struct reply_facts *facts);

/* For NO_QUOTA, the one for a listed client. */
const struct reply_template *replies_template(const struct config *config, u16 quota);

enum MHD_Result replies_send(const struct http_server *server, struct MHD_Connection *connection,
                             const struct instance *instance, u16 quota,
                             const struct reply_facts *facts);
