#include "agent/signer.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <stdbool.h>

#include "rules/report.h"

/* libcrypto looks up its algorithms to prepare a context, so that is kept between signatures. */
struct signer {
    EVP_PKEY *key;
    EVP_PKEY_CTX *context;
    gnutls_sign_algorithm_t prepared_for;
};

static gnutls_pk_algorithm_t algorithm_of(const EVP_PKEY *key)
{
    return EVP_PKEY_get_base_id(key) == EVP_PKEY_RSA ? GNUTLS_PK_RSA : GNUTLS_PK_ECDSA;
}

static int describe(gnutls_privkey_t wrapper, unsigned question, void *argument)
{
    const EVP_PKEY *key = ((const struct signer *)argument)->key;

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

static bool prepare(struct signer *signer, gnutls_sign_algorithm_t algorithm)
{
    bool ready = signer->prepared_for == algorithm || (EVP_PKEY_sign_init(signer->context) > 0 &&
                                                       choose_padding(signer->context, algorithm));

    signer->prepared_for = ready ? algorithm : GNUTLS_SIGN_UNKNOWN;
    return ready;
}

static int sign_hash(gnutls_privkey_t wrapper, gnutls_sign_algorithm_t algorithm, void *argument,
                     unsigned flags, const gnutls_datum_t *hash, gnutls_datum_t *signature)
{
    struct signer *signer = argument;
    size_t size = EVP_PKEY_get_size(signer->key);
    AUTO_FREE unsigned char *bytes = must(malloc(size));

    (void)wrapper;
    (void)flags;
    if (!prepare(signer, algorithm) ||
        EVP_PKEY_sign(signer->context, bytes, &size, hash->data, hash->size) <= 0)
        return GNUTLS_E_PK_SIGN_FAILED;
    *signature = (gnutls_datum_t){TAKE(bytes), size};
    return 0;
}

static struct signer *new_signer(EVP_PKEY *key)
{
    struct signer *signer = must(malloc(sizeof(*signer)));

    *signer = (struct signer){key, must(EVP_PKEY_CTX_new(key, NULL)), GNUTLS_SIGN_UNKNOWN};
    return signer;
}

static void release(gnutls_privkey_t wrapper, void *argument)
{
    AUTO_FREE struct signer *signer = argument;

    (void)wrapper;
    EVP_PKEY_CTX_free(signer->context);
    EVP_PKEY_free(signer->key);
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
        error = gnutls_privkey_import_ext4(*wrapper, new_signer(key), NULL, sign_hash, NULL,
                                           release, describe, 0);
    else
        error = gnutls_privkey_import_x509_raw(*wrapper, pem, GNUTLS_X509_FMT_PEM, NULL, 0);
    if (error)
        gnutls_privkey_deinit(*wrapper);
    return error;
}
