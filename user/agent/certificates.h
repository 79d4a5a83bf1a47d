/* The certificates with which the responder answers on https. */
#pragma once

#include <gnutls/gnutls.h>

#include "rules/model.h"

#define CERTIFICATE_PROBLEM_MAX 1024

/*
 * Checks that two PEM files hold a certificate chain and its key. It prints nothing: on failure
 * `problem` holds a sentence that names the file. -EACCES means that this user cannot read one of
 * them, which deserves only a warning; any other failure is a fault of the files.
 */
int certificate_check(const char *chain_path, const char *key_path,
                      char problem[CERTIFICATE_PROBLEM_MAX]);

struct certificates;

/*
 * Brings `*certificates`, which starts as NULL, up to date with the files that the rules name, and
 * says whether it changed. A bad pair is reported; if there is an older set, that one stays.
 */
bool certificates_update(struct certificates **certificates, const struct ruleset *ruleset);
void certificates_free(struct certificates **certificates);

/* The best for a client that `rule` refused and that asked for `host`, or NULL if there is none. */
gnutls_certificate_credentials_t certificates_choose(const struct certificates *certificates,
                                                     const char *rule, const char *host);
