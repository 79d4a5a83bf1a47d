/* The bench's tools take each order as a line of JSON, and answer it with another. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "traffic.h"

/* Answers standard input to its end, and returns an exit status. NULL is a reported failure. */
int serve_orders(json_t *(*obey)(json_t *order));

/* Reads the order's "traffic", as tests/bench/traffic.py writes it. */
int order_traffic(json_t *order, struct traffic *traffic);

double nanoseconds(clockid_t clock);
