#include "agent/signer.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <stdbool.h>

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

/* NULL for the rare kinds of key, which are left to GnuTLS. */
static EVP_PKEY *read_key(const gnutls_datum_t *pem)
{
    BIO *text = must(BIO_new_mem_buf(pem->data, (int)pem->size));
    /* An empty passphrase, or it would prompt for one. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");

    BIO_free(text);
    if (key && (EVP_PKEY_is_a(key, "RSA") || EVP_PKEY_is_a(key, "EC")))
        return key;
    EVP_PKEY_free(key);
    return NULL;
}

int signer_import(const gnutls_datum_t *pem, gnutls_privkey_t *wrapper)
{
    int error = gnutls_privkey_init(wrapper);
    EVP_PKEY *key;

    if (error)
        return error;
    key = read_key(pem);
    if (key)
        error =
            gnutls_privkey_import_ext4(*wrapper, key, NULL, sign_hash, NULL, release, describe, 0);
    else
        error = gnutls_privkey_import_x509_raw(*wrapper, pem, GNUTLS_X509_FMT_PEM, NULL, 0);
    if (error)
        gnutls_privkey_deinit(*wrapper);
    return error;
}
