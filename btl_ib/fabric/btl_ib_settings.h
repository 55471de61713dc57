/* The user's settings once parsed, and the parsers. Needs no device and no Open MPI. */
#ifndef MCA_BTL_IB_SETTINGS_H
#define MCA_BTL_IB_SETTINGS_H

#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BTL_IB_AUTO = -1, /* the value of a setting left to the component */
    BTL_IB_MAX_PORTS = 16,
    BTL_IB_MAX_RAILS = 4,
    BTL_IB_MAX_RINGS = 64,
    BTL_IB_MAX_PATTERNS = 32,
    BTL_IB_NAME_SIZE = 64,
    BTL_IB_FULL_MEMBER = 0x8000, /* the two parts of a partition key */
    BTL_IB_PARTITION = 0x7fff,
    BTL_IB_HEADER_SIZE = 8, /* what a packet adds to a message */
    BTL_IB_SMALLEST_BUFFER = 512,
};

enum {
    BTL_IB_METHOD_UD,
    BTL_IB_METHOD_RDMACM
};
/* As btl_ib_connect spells them, and then NULL. */
extern const char *const mca_btl_ib_method_names[];

/* One entry of if_include or if_exclude: a name, with or without a port, or an address range. */
typedef struct {
    char text[BTL_IB_NAME_SIZE + 8];
    char name[BTL_IB_NAME_SIZE]; /* empty for a range */
    int port;                    /* 0 for any */
    uint8_t range[16];           /* IPv4 is mapped into IPv6 */
    int range_bits;
} mca_btl_ib_pattern_t;

typedef struct {
    mca_btl_ib_pattern_t patterns[BTL_IB_MAX_PATTERNS];
    int count;
} mca_btl_ib_patterns_t;

typedef struct {
    mca_btl_ib_patterns_t include, exclude;
    int connect, use_srq, use_datagrams, pkey, gid_index, max_connections, max_rails, max_rings;
    int traffic_class, service_level, mtu, timeout, retry_count;
    int relaxed_ordering, recovery_timeout, report;
    size_t buffer_size; /* of a receive buffer: the largest packet that a peer may send */
} mca_btl_ib_settings_t;

extern mca_btl_ib_settings_t mca_btl_ib_settings;

/* At most one of the two lists has entries. */
static inline bool mca_btl_ib_including(void)
{
    return mca_btl_ib_settings.include.count > 0;
}

static inline const mca_btl_ib_patterns_t *mca_btl_ib_list_in_force(void)
{
    return mca_btl_ib_including() ? &mca_btl_ib_settings.include : &mca_btl_ib_settings.exclude;
}

/* A whole number, decimal or 0x hex, within any blanks and quotes. */
bool mca_btl_ib_parse_number(const char *text, int *value);
/* The position of `text` in the NULL-ended `words`, whatever its case; -1 if absent. */
int mca_btl_ib_parse_word(const char *text, const char *const *words);
/* Returns NULL, or what is wrong with the list. */
const char *mca_btl_ib_parse_patterns(const char *text, mca_btl_ib_patterns_t *list);

/* Port 0 stands for any port of the device. */
bool mca_btl_ib_pattern_names_port(const mca_btl_ib_pattern_t *pattern, const char *device,
                                   int port);
bool mca_btl_ib_pattern_names_interface(const mca_btl_ib_pattern_t *pattern, const char *interface);
bool mca_btl_ib_pattern_names_ip(const mca_btl_ib_pattern_t *pattern, const char *interface,
                                 const uint8_t ip[16]);

#endif
