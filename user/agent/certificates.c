#include "agent/certificates.h"

#include <fcntl.h>
#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/signer.h"
#include "rules/report.h"

#define FILE_SIZE_MAX (1 << 20)
#define CHAIN_MAX 16
#define DIGEST_SIZE 32

/* A rule's pairs for one set of names. Among them, GnuTLS picks a key that the client can use. */
struct site {
    char rule[NAME_LENGTH_MAX + 1];
    gnutls_x509_crt_t leaf;
    gnutls_certificate_credentials_t credentials;
    struct site *next;
};

struct certificates {
    u8 digest[DIGEST_SIZE]; /* of the files, to tell a renewal from any other change of rules */
    struct site *sites;
};

struct pair {
    const char *chain_path;
    const char *key_path;
    char *problem;
};

#define FAULT(pair, code, ...) \
    (snprintf((pair)->problem, CERTIFICATE_PROBLEM_MAX, __VA_ARGS__), -(code))

static void wipe(gnutls_datum_t *contents)
{
    if (contents->data)
        explicit_bzero(contents->data, contents->size);
    free(contents->data);
}

static int read_file(const char *path, gnutls_datum_t *contents)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    ssize_t size;

    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (status.st_size > FILE_SIZE_MAX)
        return -EFBIG;
    contents->data = must(malloc(status.st_size + 1));
    size = read(fd, contents->data, status.st_size);
    if (size < 0)
        return -errno;
    contents->size = size;
    return 0;
}

static int read_part(const struct pair *pair, const char *path, gnutls_datum_t *contents)
{
    int error = read_file(path, contents);

    return error ? FAULT(pair, -error, "cannot read %s: %s", path, strerror(-error)) : 0;
}

static bool same_names(gnutls_x509_crt_t a, gnutls_x509_crt_t b)
{
    CLEANUP(wipe) gnutls_datum_t of_a = {0};
    CLEANUP(wipe) gnutls_datum_t of_b = {0};
    unsigned critical;

    return !gnutls_x509_crt_get_extension_by_oid2(a, GNUTLS_X509EXT_OID_SAN, 0, &of_a, &critical) &&
           !gnutls_x509_crt_get_extension_by_oid2(b, GNUTLS_X509EXT_OID_SAN, 0, &of_b, &critical) &&
           of_a.size == of_b.size && !memcmp(of_a.data, of_b.data, of_a.size);
}

static void free_site(struct site *site)
{
    gnutls_x509_crt_deinit(site->leaf);
    gnutls_certificate_free_credentials(site->credentials);
    free(site);
}

static struct site *new_site(const char *rule, gnutls_pcert_st *leaf)
{
    struct site *site = must(calloc(1, sizeof(*site)));

    snprintf(site->rule, sizeof(site->rule), "%s", rule);
    if (gnutls_pcert_export_x509(leaf, &site->leaf) ||
        gnutls_certificate_allocate_credentials(&site->credentials))
        must(NULL);
    /* Its own check comes after it has taken the pair in, which is too late to leave it out. */
    gnutls_certificate_set_flags(site->credentials, GNUTLS_CERTIFICATE_SKIP_KEY_CERT_MATCH);
    return site;
}

static struct site *site_for(struct certificates *set, const char *rule, gnutls_pcert_st *leaf)
{
    struct site *site = new_site(rule, leaf);
    struct site **link = &set->sites;

    for (; *link; link = &(*link)->next) {
        if (!strcmp((*link)->rule, rule) && same_names((*link)->leaf, site->leaf)) {
            free_site(site);
            return *link;
        }
    }
    return *link = site;
}

static bool belong_together(gnutls_pubkey_t public, gnutls_privkey_t private)
{
    const gnutls_datum_t text = {(unsigned char *)"xdp429", 6};
    gnutls_pk_algorithm_t kind = gnutls_pubkey_get_pk_algorithm(public, NULL);
    CLEANUP(wipe) gnutls_datum_t signature = {0};
    gnutls_digest_algorithm_t digest;
    gnutls_sign_algorithm_t algorithm;

    if (gnutls_pubkey_get_preferred_hash_algorithm(public, &digest, NULL))
        return false;
    algorithm = gnutls_pk_to_sign(kind, digest);
    return !gnutls_privkey_sign_data2(private, algorithm, 0, &text, &signature) &&
           gnutls_pubkey_verify_data2(public, algorithm, 0, &text, &signature) >= 0;
}

/* On success the set owns the chain. */
static int add_key(struct certificates *set, const char *rule, const struct pair *pair,
                   gnutls_pcert_st *chain, unsigned length)
{
    CLEANUP(wipe) gnutls_datum_t pem = {0};
    int error = read_part(pair, pair->key_path, &pem);
    gnutls_privkey_t key;

    if (error)
        return error;
    if (signer_import(&pem, &key))
        return FAULT(pair, EINVAL, "%s holds no private key in PEM form without a passphrase",
                     pair->key_path);
    if (!belong_together(chain[0].pubkey, key)) {
        gnutls_privkey_deinit(key);
        return FAULT(pair, EINVAL, "the key in %s does not match the certificate in %s",
                     pair->key_path, pair->chain_path);
    }
    if (gnutls_certificate_set_key(site_for(set, rule, chain)->credentials, NULL, 0, chain,
                                   (int)length, key) < 0)
        must(NULL);
    return 0;
}

static int add_pair(struct certificates *set, const char *rule, const struct pair *pair)
{
    CLEANUP(wipe) gnutls_datum_t pem = {0};
    gnutls_pcert_st chain[CHAIN_MAX];
    unsigned length = CHAIN_MAX;
    int error = read_part(pair, pair->chain_path, &pem);

    if (error)
        return error;
    if (gnutls_pcert_list_import_x509_raw(chain, &length, &pem, GNUTLS_X509_FMT_PEM, 0) < 0)
        return FAULT(pair, EINVAL, "%s holds no certificate in PEM form", pair->chain_path);
    error = add_key(set, rule, pair, chain, length);
    while (error && length)
        gnutls_pcert_deinit(&chain[--length]);
    return error;
}

void certificates_free(struct certificates **certificates)
{
    struct certificates *set = TAKE(*certificates);

    while (set && set->sites) {
        struct site *site = set->sites;

        set->sites = site->next;
        free_site(site);
    }
    free(set);
}

int certificate_check(const char *chain_path, const char *key_path,
                      char problem[CERTIFICATE_PROBLEM_MAX])
{
    CLEANUP(certificates_free) struct certificates *set = must(calloc(1, sizeof(*set)));

    problem[0] = '\0';
    return add_pair(set, "", &(struct pair){chain_path, key_path, problem});
}

static void digest_file(gnutls_hash_hd_t hash, const char *path)
{
    CLEANUP(wipe) gnutls_datum_t contents = {0};

    if (!read_file(path, &contents))
        gnutls_hash(hash, contents.data, contents.size);
}

static void digest_files(const struct ruleset *ruleset, u8 digest[DIGEST_SIZE])
{
    gnutls_hash_hd_t hash;

    if (gnutls_hash_init(&hash, GNUTLS_DIG_SHA256))
        must(NULL);
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule_spec *rule = &ruleset->rules[i];

        for (size_t n = 0; n < rule->tls_certs.count; n++) {
            gnutls_hash(hash, rule->name, strlen(rule->name));
            digest_file(hash, rule->tls_certs.items[n]);
            digest_file(hash, rule->tls_keys.items[n]);
        }
    }
    gnutls_hash_deinit(hash, digest);
}

static bool add_rule(struct certificates *set, const struct rule_spec *rule)
{
    char problem[CERTIFICATE_PROBLEM_MAX];
    bool sound = true;

    for (size_t n = 0; n < rule->tls_certs.count; n++) {
        struct pair pair = {rule->tls_certs.items[n], rule->tls_keys.items[n], problem};

        if (add_pair(set, rule->name, &pair)) {
            report_warning("rule %s: %s", rule->name, problem);
            sound = false;
        }
    }
    return sound;
}

bool certificates_update(struct certificates **certificates, const struct ruleset *ruleset)
{
    CLEANUP(certificates_free) struct certificates *fresh = must(calloc(1, sizeof(*fresh)));
    struct certificates *old = *certificates;
    bool sound = true;

    digest_files(ruleset, fresh->digest);
    if (old && !memcmp(old->digest, fresh->digest, DIGEST_SIZE))
        return false;
    for (size_t i = 0; i < ruleset->rule_count; i++)
        sound &= add_rule(fresh, &ruleset->rules[i]);
    if (old && old->sites && !sound) {
        memcpy(old->digest, fresh->digest, DIGEST_SIZE);
        report_warning("the certificates that were loaded before stay in use");
        return false;
    }
    certificates_free(certificates);
    *certificates = TAKE(fresh);
    return true;
}

gnutls_certificate_credentials_t certificates_choose(const struct certificates *certificates,
                                                     const char *rule, const char *host)
{
    gnutls_certificate_credentials_t best = NULL;
    int best_score = -1;

    for (const struct site *site = certificates->sites; site; site = site->next) {
        bool named = host[0] && gnutls_x509_crt_check_hostname(site->leaf, host);
        int score = 2 * named + !strcmp(site->rule, rule);

        if (score > best_score) {
            best = site->credentials;
            best_score = score;
        }
    }
    return best;
}
