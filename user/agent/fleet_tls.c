#include "agent/fleet_tls.h"

#include <hiredis/hiredis.h>

#include "rules/report.h"

#ifdef HAVE_HIREDIS_SSL

#include <hiredis/hiredis_ssl.h>
#include <openssl/ssl.h>

/* NULL if the authorities cannot be loaded. */
static SSL *new_session(const struct fleet_settings *settings)
{
    SSL_CTX *tls = must(SSL_CTX_new(TLS_client_method()));
    bool trusts = settings->ca_file ? SSL_CTX_load_verify_locations(tls, settings->ca_file, NULL)
                                    : SSL_CTX_set_default_verify_paths(tls);

    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    SSL *session = trusts ? must(SSL_new(tls)) : NULL;

    SSL_CTX_free(tls);
    return session;
}

int fleet_tls_check(const struct fleet_settings *settings)
{
    SSL *session = new_session(settings);

    if (!session)
        return report_error(EINVAL, "fleet-ca-file: cannot read PEM certificates from %s",
                            settings->ca_file ?: "the system's store");
    SSL_free(session);
    return 0;
}

const char *fleet_tls_start(redisContext *context, const struct fleet_settings *settings)
{
    SSL *session = new_session(settings);
    const char *host = settings->server.host;

    if (!session)
        return "the agent's user cannot read fleet-ca-file";
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)) {
        SSL_set1_host(session, host);
        SSL_set_tlsext_host_name(session, host);
    }
    if (redisInitiateSSL(context, session) == REDIS_OK)
        return NULL;
    long verdict = SSL_get_verify_result(session);

    SSL_free(session);
    return verdict == X509_V_OK ? context->errstr : X509_verify_cert_error_string(verdict);
}

#else

int fleet_tls_check(const struct fleet_settings *settings)
{
    return report_error(EINVAL,
                        "fleet: %s needs TLS, and this xdp429 was built with hiredis %d.%d, "
                        "without it; build it with hiredis_ssl, or use redis:// through a tunnel",
                        settings->server.url, HIREDIS_MAJOR, HIREDIS_MINOR);
}

const char *fleet_tls_start(redisContext *context, const struct fleet_settings *settings)
{
    (void)context;
    (void)settings;
    return "this xdp429 was built without TLS for rediss://";
}

#endif
