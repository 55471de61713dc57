#include "btl_ib/fabric/btl_ib_settings.h"

#include "btl_ib/fabric/btl_ib_address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

mca_btl_ib_settings_t mca_btl_ib_settings;
const char *const mca_btl_ib_method_names[] = {"ud", "rdmacm", NULL};

/* The length of the padding that `text` starts with. What is pasted from a web page has no-break
 * spaces and curly quotes, and Open MPI passes a parameter file's comment on with the value. */
static size_t padding_at(const char *text)
{
    static const char *const pasted[] = {"\u00a0", "\u2018", "\u2019", "\u201c", "\u201d"};
    for (size_t i = 0; i < sizeof(pasted) / sizeof(*pasted); ++i) {
        if (0 == strncmp(text, pasted[i], strlen(pasted[i]))) {
            return strlen(pasted[i]);
        }
    }
    return '#' == text[0] ? strcspn(text, "\n") : strspn(text, " \t\r\n\"',");
}

/* Finds the next word of a list; returns its length, 0 at the end. */
static size_t next_word(const char **text)
{
    while (padding_at(*text) > 0) {
        *text += padding_at(*text);
    }
    size_t length = 0;
    while ('\0' != (*text)[length] && 0 == padding_at(*text + length)) {
        ++length;
    }
    return length;
}

/* False if there are several; there may be none. */
static bool only_word(const char **text, size_t *length)
{
    *length = next_word(text);
    const char *rest = *text + *length;
    return 0 == next_word(&rest);
}

bool mca_btl_ib_parse_number(const char *text, int *value)
{
    size_t length;
    if (!only_word(&text, &length) || !isdigit((unsigned char) text[0])) {
        return false;
    }
    /* Never octal: nobody who types 010 means eight. */
    char *end;
    unsigned long long number = strtoull(text, &end, 0 == strncasecmp(text, "0x", 2) ? 16 : 10);
    *value = (int) number;
    return end == text + length && number <= INT_MAX;
}

int mca_btl_ib_parse_word(const char *text, const char *const *words)
{
    size_t length;
    bool single = only_word(&text, &length);
    for (int i = 0; single && NULL != words[i]; ++i) {
        if (strlen(words[i]) == length && 0 == strncasecmp(text, words[i], length)) {
            return i;
        }
    }
    return -1;
}

/* An address alone is a range of one. */
static bool parse_range(mca_btl_ib_pattern_t *pattern)
{
    char address[sizeof(pattern->text)];
    memcpy(address, pattern->text, sizeof(address));
    char *slash = strchr(address, '/');
    if (NULL != slash) {
        *slash = '\0';
    }
    int width = 128;
    if (1 == inet_pton(AF_INET, address, pattern->range + 12)) {
        pattern->range[10] = pattern->range[11] = 0xff;
        width = 32;
    } else if (1 != inet_pton(AF_INET6, address, pattern->range)) {
        return false;
    }
    int bits = width;
    if (NULL != slash && (!mca_btl_ib_parse_number(slash + 1, &bits) || bits > width)) {
        return false;
    }
    pattern->range_bits = bits + 128 - width;
    return true;
}

static const char *parse_pattern(mca_btl_ib_pattern_t *pattern)
{
    if (parse_range(pattern)) {
        return NULL;
    }
    if (NULL != strchr(pattern->text, '/')) {
        return "an address range looks like 192.0.2.0/24 or 2001:db8::/32, and a port like "
               "mlx5_0:1";
    }
    size_t length = strcspn(pattern->text, ":");
    memcpy(pattern->name, pattern->text, length);
    if (0 == length
        || (':' == pattern->text[length]
            && (!mca_btl_ib_parse_number(pattern->text + length + 1, &pattern->port)
                || 0 == pattern->port))) {
        return "a port looks like mlx5_0:1, and ports count from 1";
    }
    return NULL;
}

const char *mca_btl_ib_parse_patterns(const char *text, mca_btl_ib_patterns_t *list)
{
    memset(list, 0, sizeof(*list));
    for (size_t length; 0 != (length = next_word(&text)); text += length) {
        if (BTL_IB_MAX_PATTERNS == list->count) {
            return "a list holds at most 32 entries";
        }
        if (length >= BTL_IB_NAME_SIZE) {
            return "an entry has at most 63 characters";
        }
        mca_btl_ib_pattern_t *pattern = &list->patterns[list->count++];
        memcpy(pattern->text, text, length);
        const char *wrong = parse_pattern(pattern);
        if (NULL != wrong) {
            return wrong;
        }
    }
    return NULL;
}

bool mca_btl_ib_pattern_names_port(const mca_btl_ib_pattern_t *pattern, const char *device,
                                   int port)
{
    return 0 == strcasecmp(pattern->name, device)
           && (0 == pattern->port || 0 == port || port == pattern->port);
}

bool mca_btl_ib_pattern_names_interface(const mca_btl_ib_pattern_t *pattern, const char *interface)
{
    return 0 == strcasecmp(pattern->text, interface);
}

bool mca_btl_ib_pattern_names_ip(const mca_btl_ib_pattern_t *pattern, const char *interface,
                                 const uint8_t ip[16])
{
    if ('\0' != pattern->name[0]) {
        return mca_btl_ib_pattern_names_interface(pattern, interface);
    }
    return mca_btl_ib_same_prefix(pattern->range, ip, pattern->range_bits);
}
