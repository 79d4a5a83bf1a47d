/* Ends the connections that could not go on without the datapath. */
#pragma once

#include "datapath/instance.h"

/*
 * Resets both ends of every connection on this interface whose sequence numbers are shifted.
 * control.detaching must be set, so that no more are.
 */
void abort_spliced_flows(const struct instance *instance, unsigned ifindex);
