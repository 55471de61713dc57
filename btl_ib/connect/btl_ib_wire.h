/* What processes tell each other before they are connected, and the checks on it. */
#ifndef MCA_BTL_IB_WIRE_H
#define MCA_BTL_IB_WIRE_H

#include "btl_ib/fabric/btl_ib_address.h"

#include <stddef.h>

enum {
    BTL_IB_WIRE_VERSION = 4,
    BTL_IB_LARGEST_BUFFER = (1 << 20) + 64,
    BTL_IB_FEWEST_CREDITS = 4,
    BTL_IB_MAX_IPS = 7,
};

/* Each lane has a connection of its own, so that neither a send without a buffer nor a huge write
 * holds up the others. Each serves both ends, except that for atomics, which leads to its target's
 * anchor. */
enum {
    BTL_IB_LANE_MESSAGES,
    BTL_IB_LANE_ATOMICS,
    BTL_IB_LANE_RDMA, /* one per rail */
    /* Never connected. A request on it says which addresses are down, or tries a path. */
    BTL_IB_LANE_NOTICE = BTL_IB_LANE_RDMA + BTL_IB_MAX_RAILS,
    BTL_IB_LANES,
};

/* Where a process says whether it is running. In network byte order, but for the count. */
typedef struct {
    uint16_t port; /* 0 if it has none */
    uint16_t count;
    uint32_t ips[BTL_IB_MAX_IPS];
} mca_btl_ib_tcp_address_t;

/* Published at start-up, without the unused addresses. The first two bytes never change meaning. */
typedef struct {
    uint8_t version;
    uint8_t big_endian;
    uint8_t address_count;
    uint8_t several_adapters;
    uint32_t buffer_size;
    uint64_t token; /* random: a request that lacks it is a stranger's */
    char host[BTL_IB_NAME_SIZE];
    mca_btl_ib_tcp_address_t tcp;
    uint32_t
        ud_numbers[BTL_IB_MAX_ADDRESSES]; /* of each address's queue pair for datagrams, or 0 */
    mca_btl_ib_address_t addresses[BTL_IB_MAX_ADDRESSES];
} mca_btl_ib_record_t;

enum {
    BTL_IB_REQUEST = 1,
    BTL_IB_ACCEPT,
    BTL_IB_REJECT
};
enum {
    BTL_IB_REJECTED_BUSY,
    BTL_IB_REJECTED_GONE,
    BTL_IB_REJECTED_FULL, /* its budget has no room just now */
    BTL_IB_REJECTED_FAILED
};

typedef struct {
    uint8_t version, kind, lane;
    union {
        uint8_t reason; /* of a rejection */
        uint8_t key;    /* otherwise, which of the sender's keys suits this connection, if any */
    };
    uint8_t mtu, read_depth;
    uint8_t address;      /* which of the sender's */
    uint8_t credits;      /* receives posted for this connection alone; 0 with an SRQ */
    uint64_t token;       /* always that of the end that accepts */
    uint32_t jobid, vpid; /* the sender */
    uint32_t attempt;     /* the initiator's */
    uint32_t qp_number, psn;
    uint32_t buffer_size;
    union {
        struct {                     /* of a request */
            uint32_t is_needed;      /* the sender cannot use datagrams instead */
            uint32_t down_addresses; /* a bit for each of its own that is down */
        };
        struct {                    /* of an accept */
            uint64_t probe_address; /* what the initiator may read, on iWARP */
            uint32_t probe_rkey;
            uint32_t withdrawn; /* the sender's own attempts up to this one are void */
        };
        struct {               /* of a rejection */
            uint16_t error;    /* errno */
            uint16_t resource; /* what has run out, if that is ENOMEM, and its counts */
            uint32_t held, limit;
        };
    };
} mca_btl_ib_handshake_t;

/* UD has no way back but the one that a datagram carries. */
typedef struct {
    mca_btl_ib_handshake_t handshake;
    mca_btl_ib_address_t sender;
} mca_btl_ib_datagram_t;

_Static_assert(240 == offsetof(mca_btl_ib_record_t, addresses), "wire layout");
_Static_assert(56 == sizeof(mca_btl_ib_handshake_t), "wire layout; all that rdma_cm carries");
_Static_assert(96 == sizeof(mca_btl_ib_datagram_t), "wire layout");

#define BTL_IB_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

static inline bool mca_btl_ib_is_buffer_size(uint32_t size)
{
    return BTL_IB_SMALLEST_BUFFER <= size && size <= BTL_IB_LARGEST_BUFFER;
}

/* From IBV_MTU_256 to IBV_MTU_4096. */
static inline bool mca_btl_ib_is_mtu(uint8_t mtu)
{
    return 1 <= mtu && mtu <= 5;
}

static inline size_t mca_btl_ib_record_size(const mca_btl_ib_record_t *record)
{
    return offsetof(mca_btl_ib_record_t, addresses)
           + record->address_count * sizeof(mca_btl_ib_address_t);
}

/* Each copies `bytes` out and returns whether the copy can be trusted to be well formed. */
bool mca_btl_ib_record_read(const void *bytes, size_t size, mca_btl_ib_record_t *record,
                            mca_btl_ib_text_t *objection);
/* `size` may include padding. */
bool mca_btl_ib_handshake_read(const void *bytes, size_t size, mca_btl_ib_handshake_t *handshake);
bool mca_btl_ib_datagram_read(const void *bytes, size_t size, mca_btl_ib_datagram_t *datagram);

#endif
