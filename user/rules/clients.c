/* Addresses, prefixes and digests as text. */
#include "rules/values.h"

#include <arpa/inet.h>

#include "rules/in6.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"
#define DIGEST_DIGITS 16

static bool scan_digest(const char *digits, struct prefix *client)
{
    if (strspn(digits, HEX_DIGITS) != DIGEST_DIGITS || digits[DIGEST_DIGITS])
        return false;
    *client = (struct prefix){address_from_digest(strtoull(digits, NULL, 16)), ADDRESS_BITS};
    return true;
}

/* Returns how many bits the address has as written, or 0 if it is none. */
static u32 scan_either_family(char *text, struct address *address)
{
    size_t length = strlen(text);
    struct in6_addr ipv6;
    u32 ipv4;

    if (inet_pton(AF_INET, text, &ipv4) == 1) {
        *address = address_from_ipv4(ntohl(ipv4));
        return 32;
    }
    if (text[0] == '[' && text[length - 1] == ']') {
        text[length - 1] = '\0';
        text++;
    }
    if (inet_pton(AF_INET6, text, &ipv6) != 1)
        return 0;
    *address = address_from_in6(&ipv6);
    return ADDRESS_BITS;
}

/* A number of bits, or for IPv4 a netmask. */
static bool scan_length(const char *text, u32 width, u32 *length)
{
    size_t digits = strspn(text, "0123456789");
    u32 mask;

    if (width == 32 && inet_pton(AF_INET, text, &mask) == 1) {
        u32 host_bits = ~ntohl(mask);

        *length = __builtin_popcount(mask);
        return !(host_bits & (host_bits + 1));
    }
    if (!digits || digits > 3 || text[digits])
        return false;
    *length = strtoul(text, NULL, 10);
    return *length <= width;
}

bool scan_client(const char *text, struct prefix *client)
{
    char written[INET6_ADDRSTRLEN + 2];
    size_t size = strcspn(text, "/");
    struct address address;

    if (!strncasecmp(text, DIGEST_MARK, strlen(DIGEST_MARK)))
        return scan_digest(text + strlen(DIGEST_MARK), client);
    if (!size || size >= sizeof(written))
        return false;
    memcpy(written, text, size);
    written[size] = '\0';

    u32 width = scan_either_family(written, &address);
    u32 length = width;

    if (!width || (text[size] && !scan_length(text + size + 1, width, &length)))
        return false;
    length += ADDRESS_BITS - width;

    struct address mask = address_mask(length);

    *client = (struct prefix){address_and(&address, &mask), length};
    return true;
}

bool scan_address(const char *text, struct address *address)
{
    struct prefix client;

    if (!scan_client(text, &client))
        return false;
    *address = client.address;
    return client.length == ADDRESS_BITS && !address_is_digest(address);
}

int parse_client(const char *text, struct prefix *client)
{
    if (scan_client(text, client))
        return 0;
    return report_error(
        EINVAL,
        "'%.80s' is not an address or a prefix, such as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32",
        text);
}

bool resembles_address(const char *text)
{
    size_t dots = 0;

    for (const char *at = text; *at; at++)
        dots += *at == '.';
    if (dots >= 2 && !text[strspn(text, "0123456789./:*-")])
        return true;
    return strstr(text, "::") && !text[strspn(text, HEX_DIGITS ":./[]")];
}

struct short_text format_address(const struct address *address)
{
    struct in6_addr bytes = address_to_in6(address);
    struct short_text result;

    if (address_is_digest(address))
        return short_format(DIGEST_MARK "%016llx", address->low);
    if (address_is_ipv4(address))
        inet_ntop(AF_INET, &bytes.s6_addr32[3], result.text, sizeof(result.text));
    else
        inet_ntop(AF_INET6, &bytes, result.text, sizeof(result.text));
    return result;
}

struct short_text format_client(const struct prefix *client)
{
    struct in6_addr bytes = address_to_in6(&client->address);
    char network[INET6_ADDRSTRLEN];

    if (client->length == ADDRESS_BITS)
        return format_address(&client->address);
    if (address_is_ipv4(&client->address))
        return short_format("%s/%u", format_address(&client->address).text,
                            client->length - IPV4_OFFSET_BITS);
    inet_ntop(AF_INET6, &bytes, network, sizeof(network));
    return short_format("%s/%u", network, client->length);
}
