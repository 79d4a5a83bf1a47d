/* The certificates with which the responder answers on https. */
#pragma once

#define CERTIFICATE_PROBLEM_MAX 1024

/*
 * Checks that two PEM files hold a certificate chain and its key. It prints nothing: on failure
 * `problem` holds a sentence that names the file. -EACCES means that this user cannot read one of
 * them, which deserves only a warning; any other failure is a fault of the files.
 */
int certificate_check(const char *chain_path, const char *key_path,
                      char problem[CERTIFICATE_PROBLEM_MAX]);
