#include "agent/signer.h"

#include <openssl/evp.h>
#include <openssl/rsa.h>
#include <stdbool.h>
#include <string.h>

#include "rules/report.h"

static gnutls_pk_algorithm_t algorithm_of(const EVP_PKEY *key)
{
    return EVP_PKEY_get_base_id(key) == EVP_PKEY_RSA ? GNUTLS_PK_RSA : GNUTLS_PK_ECDSA;
}

static int describe(gnutls_privkey_t wrapper, unsigned question, void *key)
{
    (void)wrapper;
    if (question & GNUTLS_PRIVKEY_INFO_PK_ALGO)
        return algorithm_of(key);
    if (question & GNUTLS_PRIVKEY_INFO_PK_ALGO_BITS)
        return EVP_PKEY_get_bits(key);
    if (question & GNUTLS_PRIVKEY_INFO_HAVE_SIGN_ALGO)
        return gnutls_sign_supports_pk_algorithm(GNUTLS_FLAGS_TO_SIGN_ALGO(question),
                                                 algorithm_of(key)) != 0;
    return -1;
}

/* For PKCS #1 signatures GnuTLS hands over a finished DigestInfo, so only PSS needs setting up. */
static bool choose_padding(EVP_PKEY_CTX *context, gnutls_sign_algorithm_t algorithm)
{
    const char *digest = gnutls_digest_get_name(gnutls_sign_get_hash_algorithm(algorithm));

    if (gnutls_sign_get_pk_algorithm(algorithm) != GNUTLS_PK_RSA_PSS)
        return true;
    return EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PSS_PADDING) > 0 &&
           EVP_PKEY_CTX_set_signature_md(context, EVP_get_digestbyname(digest)) > 0 &&
           EVP_PKEY_CTX_set_rsa_pss_saltlen(context, RSA_PSS_SALTLEN_DIGEST) > 0;
}

static int sign_hash(gnutls_privkey_t wrapper, gnutls_sign_algorithm_t algorithm, void *key,
                     unsigned flags, const gnutls_datum_t *hash, gnutls_datum_t *signature)
{
    EVP_PKEY_CTX *context = must(EVP_PKEY_CTX_new(key, NULL));
    size_t size = EVP_PKEY_get_size(key);
    AUTO_FREE unsigned char *bytes = must(malloc(size));
    bool done = EVP_PKEY_sign_init(context) > 0 && choose_padding(context, algorithm) &&
                EVP_PKEY_sign(context, bytes, &size, hash->data, hash->size) > 0;

    (void)wrapper;
    (void)flags;
    EVP_PKEY_CTX_free(context);
    if (!done)
        return GNUTLS_E_PK_SIGN_FAILED;
    *signature = (gnutls_datum_t){TAKE(bytes), size};
    return 0;
}

static void release(gnutls_privkey_t wrapper, void *key)
{
    (void)wrapper;
    EVP_PKEY_free(key);
}

static int wrap(gnutls_x509_privkey_t parsed, gnutls_privkey_t wrapper)
{
    int algorithm = gnutls_x509_privkey_get_pk_algorithm(parsed);
    const unsigned char *cursor;
    gnutls_datum_t der;
    EVP_PKEY *key;
    int error;

    if (algorithm != GNUTLS_PK_RSA && algorithm != GNUTLS_PK_ECDSA)
        return gnutls_privkey_import_x509(wrapper, parsed, GNUTLS_PRIVKEY_IMPORT_COPY);
    error = gnutls_x509_privkey_export2(parsed, GNUTLS_X509_FMT_DER, &der);
    if (error)
        return error;
    cursor = der.data;
    key = d2i_PrivateKey(algorithm == GNUTLS_PK_RSA ? EVP_PKEY_RSA : EVP_PKEY_EC, NULL, &cursor,
                         der.size);
    explicit_bzero(der.data, der.size);
    gnutls_free(der.data);
    if (!key)
        return GNUTLS_E_PK_INVALID_PRIVKEY;
    return gnutls_privkey_import_ext4(wrapper, key, NULL, sign_hash, NULL, release, describe, 0);
}

int signer_import(const gnutls_datum_t *pem, gnutls_privkey_t *key)
{
    gnutls_x509_privkey_t parsed = NULL;
    int error = gnutls_x509_privkey_init(&parsed);

    *key = NULL;
    if (!error)
        error = gnutls_x509_privkey_import2(parsed, pem, GNUTLS_X509_FMT_PEM, NULL, 0);
    if (!error)
        error = gnutls_privkey_init(key);
    if (!error)
        error = wrap(parsed, *key);
    if (error)
        gnutls_privkey_deinit(*key);
    gnutls_x509_privkey_deinit(parsed);
    return error;
}
