/* Keys that name ports: a rule's, the agent's own, and the fleet's server. */
#include "rules/value_types.h"

#include <ctype.h>
#include <sys/un.h>

#include "rules/pool.h"
#include "rules/values.h"

#define MAX_PORT_RANGES 4096 /* in one rule */
#define REDIS_PORT 6379
#define SOCKET_PATH_MAX (sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1)

static bool scan_port(const char **cursor, u16 *port)
{
    char *end;

    if (!isdigit((unsigned char)**cursor))
        return false;

    unsigned long number = strtoul(*cursor, &end, 10);

    *cursor = end;
    *port = number;
    return number >= 1 && number <= 65535;
}

static bool scan_range(const char **cursor, struct port_range *range)
{
    if (!scan_port(cursor, &range->first))
        return false;
    range->last = range->first;
    if (**cursor != '-')
        return true;
    ++*cursor;
    return scan_port(cursor, &range->last) && range->first <= range->last;
}

/* PROTOCOL_OTHER for ports that must say. */
static enum protocol usual_protocol(const struct port_range *range)
{
    switch (range->first == range->last ? range->first : 0) {
    case 80:
    case 3000:
    case 5000:
    case 8000:
    case 8080:
        return PROTOCOL_HTTP;
    case 443:
    case 8443:
        return PROTOCOL_HTTPS;
    default:
        return PROTOCOL_OTHER;
    }
}

static int range_add(const struct field *field, const char *item, bool bare_is_tcp)
{
    static const char *const protocols[] = {"http", "https", "tcp", "udp", NULL};
    struct ports *ports = field->value;
    struct port_range range;
    const char *rest = item;

    if (!scan_range(&rest, &range) || (*rest && *rest != '/'))
        return report_error(EINVAL,
                            "'%.80s' is not a port from 1 to 65535, as in 80, 53/udp or "
                            "9000-9010/tcp, or one of icmp, any or none",
                            item);

    u32 protocol = bare_is_tcp ? PROTOCOL_TCP : usual_protocol(&range);

    if (*rest && parse_keyword(rest + 1, protocols, &protocol))
        return -EINVAL;
    if (protocol == PROTOCOL_OTHER)
        return report_error(EINVAL,
                            "say what port '%1$.20s' speaks: %1$.20s/http, %1$.20s/https, "
                            "%1$.20s/tcp or %1$.20s/udp",
                            item);
    if (ports->count == MAX_PORT_RANGES)
        return report_error(EINVAL, "there are more than %d ports: use ranges", MAX_PORT_RANGES);
    range.protocol = protocol;
    ports->ranges = pool_grow(field->pool, ports->ranges, ports->count, sizeof(range));
    ports->ranges[ports->count++] = range;
    return 0;
}

static int port_add(const struct field *field, const char *item, bool bare_is_tcp)
{
    struct ports *ports = field->value;

    if (same_keyword(item, "icmp"))
        ports->icmp = true;
    else if (same_keyword(item, "any"))
        ports->any = true;
    else if (same_keyword(item, "none"))
        ports->none = true;
    else if (range_add(field, item, bare_is_tcp))
        return -EINVAL;
    if (ports->any + ports->none + (ports->icmp || ports->count) > 1)
        return report_error(EINVAL, "'%s' stands alone: give the other ports a rule of their own",
                            ports->any ? "any" : "none");
    return 0;
}

static char *range_text(const struct port_range *range, bool bare)
{
    struct short_text last = short_format("-%u", range->last);

    return text_format("%u%s%s%s", range->first, range->first == range->last ? "" : last.text,
                       bare ? "" : "/", bare ? "" : protocol_names[range->protocol]);
}

static char *ports_item(const struct field *field, size_t index)
{
    const struct ports *ports = field->value;

    if (index < ports->count) {
        const struct port_range *range = &ports->ranges[index];

        return range_text(range, range->protocol == usual_protocol(range));
    }
    if (index > ports->count || !(ports->icmp || ports->any || ports->none))
        return NULL;
    return text_format("%s", ports->icmp ? "icmp" : ports->any ? "any" : "none");
}

static int rule_port_add(const struct field *field, const char *item)
{
    return port_add(field, item, false);
}

const struct value_type ports_type = {sizeof(struct ports), FORM_WORDS, rule_port_add, ports_item};

static int ssh_port_add(const struct field *field, const char *item)
{
    const struct ports *ports = field->value;

    if (port_add(field, item, true))
        return -EINVAL;
    if (ports->icmp || ports->any ||
        (ports->count && ports->ranges[ports->count - 1].protocol != PROTOCOL_TCP))
        return report_error(EINVAL, "'%.80s' is not a TCP port, such as 22, or none", item);
    return 0;
}

static char *ssh_ports_item(const struct field *field, size_t index)
{
    const struct ports *ports = field->value;

    return index < ports->count ? range_text(&ports->ranges[index], true)
                                : ports_item(field, index);
}

const struct value_type ssh_ports_type = {sizeof(struct ports), FORM_WORDS, ssh_port_add,
                                          ssh_ports_item};

static bool is_off(const char *text)
{
    return same_keyword(text, "off") || same_keyword(text, "no") || same_keyword(text, "none") ||
           same_keyword(text, "false");
}

/* What follows `start` in `text`, or NULL. */
static const char *after(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) ? NULL : text + strlen(start);
}

static int check_socket_path(const char *path)
{
    if (*path != '/' || strlen(path) > SOCKET_PATH_MAX)
        return report_error(EINVAL, "'%.120s' is not a socket's absolute path of up to %zu bytes",
                            path, SOCKET_PATH_MAX);
    return 0;
}

/* A bare port is on loopback; ":PORT" is on every address, as in Prometheus's own programs. */
static bool scan_listen_address(const char *text, struct endpoint *endpoint)
{
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : text;
    struct short_text host = short_format("%.*s", colon ? (int)(colon - text) : 0, text);
    const char *address = host.text;

    if (!colon || same_keyword(address, "localhost"))
        address = "127.0.0.1";
    else if (!*address)
        address = "0.0.0.0";
    if (strchr(address, '/') || (strchr(address, ':') && *address != '['))
        return false;
    return scan_address(address, &endpoint->address) && scan_port(&port, &endpoint->port) && !*port;
}

static int endpoint_add(const struct field *field, const char *item)
{
    const char *path = *item == '/' ? item : after(item, "unix:");
    struct endpoint *endpoint = field->value;

    if (is_off(item))
        return 0;
    if (path) {
        endpoint->kind = ENDPOINT_UNIX;
        endpoint->path = pool_copy(field->pool, path);
        return check_socket_path(path);
    }
    endpoint->kind = ENDPOINT_TCP;
    if (!scan_listen_address(item, endpoint))
        return report_error(EINVAL,
                            "'%.80s' is not an address and port, such as 127.0.0.1:9429 or "
                            "[::1]:9429, a socket's absolute path, or off",
                            item);
    return 0;
}

static char *endpoint_item(const struct field *field, size_t index)
{
    const struct endpoint *endpoint = field->value;
    struct short_text address = format_address(&endpoint->address);

    if (index)
        return NULL;
    if (endpoint->kind != ENDPOINT_TCP)
        return text_format("%s", endpoint->path ? endpoint->path : "off");
    if (address_is_ipv4(&endpoint->address))
        return text_format("%s:%u", address.text, endpoint->port);
    return text_format("[%s]:%u", address.text, endpoint->port);
}

const struct value_type endpoint_type = {sizeof(struct endpoint), FORM_SINGLE, endpoint_add,
                                         endpoint_item};

/* The end of a URL: nothing, or `mark` and a database's number. */
static bool scan_database(const char *rest, const char *mark, u32 *database)
{
    const char *digits = *rest ? after(rest, mark) : rest;

    if (!digits || strlen(digits) > 5 || digits[strspn(digits, "0123456789")])
        return false;
    *database = strtoul(digits, NULL, 10);
    return true;
}

static bool scan_redis_host(struct pool *pool, const char *text, struct fleet_server *server)
{
    bool bracketed = *text == '[';
    size_t length = strcspn(text + bracketed, bracketed ? "]" : ":/?# ");
    char *host = pool_copy(pool, text + bracketed);

    host[length] = '\0';
    text += bracketed + length;
    if (!length || (bracketed && *text++ != ']'))
        return false;
    server->kind = ENDPOINT_TCP;
    server->host = host;
    server->port = REDIS_PORT;
    if (*text == ':') {
        text++;
        if (!scan_port(&text, &server->port))
            return false;
    }
    return scan_database(text, "/", &server->database);
}

static bool scan_redis_socket(struct pool *pool, const char *text, struct fleet_server *server)
{
    size_t length = strcspn(text, "?");
    char *path = pool_copy(pool, text);

    path[length] = '\0';
    server->kind = ENDPOINT_UNIX;
    server->host = path;
    return *path == '/' && length <= SOCKET_PATH_MAX &&
           scan_database(text + length, "?db=", &server->database);
}

/* A URL that is refused is not quoted, since it may hold a password. */
static int fleet_server_add(const struct field *field, const char *item)
{
    struct fleet_server *server = field->value;
    const char *path = *item == '/' ? item : after(item, "unix://");
    const char *secure = after(item, "rediss://");
    const char *host = secure ? secure : after(item, "redis://");

    if (is_off(item))
        return 0;
    if (strchr(item, '@') || strcasestr(item, "password="))
        return report_error(EINVAL,
                            "the fleet's URL is shown in status and logs, so it cannot hold a user "
                            "or password: use fleet-user and fleet-password-file");
    server->url = pool_copy(field->pool, item);
    server->tls = secure;
    if (path ? scan_redis_socket(field->pool, path, server)
             : host && scan_redis_host(field->pool, host, server))
        return 0;
    return report_error(EINVAL, "fleet is not one of redis://HOST[:PORT][/DATABASE], the same with "
                                "rediss://, unix:///PATH[?db=DATABASE] or off");
}

static char *fleet_server_item(const struct field *field, size_t index)
{
    const struct fleet_server *server = field->value;

    return index ? NULL : text_format("%s", server->url ? server->url : "off");
}

const struct value_type fleet_server_type = {sizeof(struct fleet_server), FORM_SINGLE,
                                             fleet_server_add, fleet_server_item};
