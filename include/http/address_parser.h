/* Reads an address as proxies write it, a byte at a time: with quotes, brackets, zone or port. */
#pragma once

#include "address.h"
#include "http/window.h"

#define HTTP_ADDRESS_BYTES 16 /* in one step */
#define IPV6_GROUPS 8
#define NOT_DECIMAL 256 /* too large for a part of an IPv4 address */

/* To start afresh, clear `begun`. */
struct address_parser {
    struct address front; /* the groups before "::", in place */
    struct address back;  /* those after it */
    u32 ipv4;
    u16 hex; /* the digits in hand, read both ways */
    u16 decimal;
    u8 digits;
    u8 dots;
    u8 colons; /* in a row, just now */
    u8 groups;
    bool has_gap;
    bool ended; /* what follows is a port or a zone */
    bool bad;
    bool begun;
};

INLINE void address_parser_add_group(struct address_parser *parser, u64 group)
{
    u32 index = parser->groups;

    if (index >= IPV6_GROUPS) {
        parser->bad = true;
        return;
    }
    parser->groups++;
    if (parser->has_gap) {
        parser->back.high = parser->back.high << 16 | parser->back.low >> 48;
        parser->back.low = parser->back.low << 16 | group;
    } else if (index < IPV6_GROUPS / 2) {
        parser->front.high |= group << (48 - 16 * index);
    } else {
        parser->front.low |= group << (112 - 16 * index);
    }
}

INLINE void address_parser_add_octet(struct address_parser *parser)
{
    if (!parser->digits || parser->decimal >= NOT_DECIMAL)
        parser->bad = true;
    parser->ipv4 = parser->ipv4 << 8 | (u8)parser->decimal;
}

INLINE void address_parser_add_digit(struct address_parser *parser, u32 digit)
{
    bool after_lone_colon = parser->colons == 1 && !parser->groups;

    if (digit == NOT_HEX || parser->digits == 4 || after_lone_colon)
        parser->bad = true;
    parser->hex = parser->hex << 4 | digit;
    parser->decimal = digit > 9 ? NOT_DECIMAL : smaller(parser->decimal * 10 + digit, NOT_DECIMAL);
    parser->digits++;
    parser->colons = 0;
}

/* Returns false, and takes nothing, for a byte that separates the items of a list. */
INLINE bool address_parser_take(struct address_parser *parser, u32 byte)
{
    if (byte <= ' ' || byte == ',' || byte == ';')
        return false;
    parser->begun = true;
    if (parser->ended || parser->bad || byte == '"' || byte == '[')
        return true;
    if (byte == ']' || byte == '%' || (byte == ':' && parser->dots)) {
        parser->ended = true;
        return true;
    }
    if (byte == '.') {
        address_parser_add_octet(parser);
        if (++parser->dots > 3)
            parser->bad = true;
    } else if (byte == ':') {
        if (parser->digits)
            address_parser_add_group(parser, parser->hex);
        if (parser->colons++) {
            parser->bad |= parser->has_gap;
            parser->has_gap = true;
        }
    } else {
        address_parser_add_digit(parser, hex_value(byte));
        return true;
    }
    parser->hex = 0;
    parser->decimal = 0;
    parser->digits = 0;
    return true;
}

/* Adds a run to the address, and returns whether it reached a stop. */
STAGE int http_gather_address(struct address_parser *parser, struct http_window *window)
{
    if (!parser || !window)
        return false;
    if (!parser->begun)
        *parser = (struct address_parser){0};
    ROLLED
    for (u32 i = 0; i < HTTP_ADDRESS_BYTES; i++) {
        if (!address_parser_take(parser, window_peek(window)))
            return true;
        window->at++;
    }
    return false;
}

/* Returns whether the text was an address, which is then in `front`. */
STAGE int http_address_end(struct address_parser *parser)
{
    if (!parser)
        return false;
    if (parser->dots) {
        address_parser_add_octet(parser);
        if (parser->bad || parser->dots != 3)
            return false;
        if (!parser->groups && !parser->has_gap) {
            parser->front = address_from_ipv4(parser->ipv4);
            return true;
        }
        address_parser_add_group(parser, parser->ipv4 >> 16);
        address_parser_add_group(parser, (u16)parser->ipv4);
    } else if (parser->digits) {
        address_parser_add_group(parser, parser->hex);
    } else if (parser->colons != 2) {
        return false;
    }
    if (parser->bad || parser->has_gap == (parser->groups == IPV6_GROUPS))
        return false;
    parser->front.high |= parser->back.high;
    parser->front.low |= parser->back.low;
    /* Nobody may pose as a key by naming its digest as an address. */
    return !address_is_digest(&parser->front);
}
