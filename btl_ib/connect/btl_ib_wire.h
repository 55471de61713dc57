/* What processes tell each other before they are connected, and the checks on it. */
#ifndef MCA_BTL_IB_WIRE_H
#define MCA_BTL_IB_WIRE_H

#include "btl_ib/fabric/btl_ib_address.h"

#include <stddef.h>

enum {
    BTL_IB_WIRE_VERSION = 1,
    BTL_IB_SMALLEST_BUFFER = 512,
    BTL_IB_LARGEST_BUFFER = (1 << 20) + 64,
    BTL_IB_FEWEST_CREDITS = 4,
};

/* Each is a queue pair of its own, so that neither a send without a buffer nor a huge write holds
 * up the others. The one for messages serves both ends; the others only the end that dialled. */
enum {
    BTL_IB_LANE_MESSAGES,
    BTL_IB_LANE_ATOMICS,
    BTL_IB_LANE_RDMA,                                         /* one per rail */
    BTL_IB_LANE_NOTICE = BTL_IB_LANE_RDMA + BTL_IB_MAX_PORTS, /* only its request counts */
    BTL_IB_LANES,
};

/* Published at start-up, without the unused addresses. The first two bytes never change meaning. */
typedef struct {
    uint8_t version;
    uint8_t big_endian;
    uint8_t address_count;
    uint8_t several_adapters;
    uint32_t buffer_size;
    uint64_t token; /* random: a request that lacks it is a stranger's */
    char host[BTL_IB_NAME_SIZE];
    mca_btl_ib_address_t addresses[BTL_IB_MAX_ADDRESSES];
} mca_btl_ib_record_t;

enum {
    BTL_IB_REQUEST = 1,
    BTL_IB_ACCEPT,
    BTL_IB_REFUSAL
};
enum {
    BTL_IB_REFUSED_BUSY,
    BTL_IB_REFUSED_GONE,
    BTL_IB_REFUSED_FAILED
};

typedef struct {
    uint8_t version, kind, lane, refusal;
    uint8_t mtu, read_depth;
    uint8_t address;      /* which of the sender's */
    uint8_t credits;      /* receives posted for this connection alone; 0 with an SRQ */
    uint64_t token;       /* always that of the end that was dialled */
    uint32_t jobid, vpid; /* the sender */
    uint32_t attempt;     /* of the end that dialled */
    uint32_t withdrawn;   /* accept: the sender's own attempts up to this one are void */
    uint32_t qp_number, psn;
    uint32_t error;     /* refusal: errno */
    uint8_t leaving;    /* request: the sender is finalizing */
    uint8_t down_ports; /* request: a bit for each of the sender's ports that is down */
    uint8_t unused[2];
} mca_btl_ib_handshake_t;

/* UD has no way back but the one that a datagram carries. */
typedef struct {
    mca_btl_ib_handshake_t handshake;
    mca_btl_ib_address_t sender;
} mca_btl_ib_datagram_t;

_Static_assert(80 == offsetof(mca_btl_ib_record_t, addresses), "wire layout");
_Static_assert(48 == sizeof(mca_btl_ib_handshake_t), "wire layout; rdma_cm carries 56 bytes");
_Static_assert(88 == sizeof(mca_btl_ib_datagram_t), "wire layout");

#define BTL_IB_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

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
