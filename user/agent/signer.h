/* Private keys that sign through libcrypto, which is about three times as fast as GnuTLS. */
#pragma once

#include <gnutls/abstract.h>

/* Reads a PEM key of any kind. Returns 0 or a GnuTLS error. */
int signer_import(const gnutls_datum_t *pem, gnutls_privkey_t *wrapper);
