/* What a datagram holds, and the checks on it. Needs no device and no Open MPI.
 *
 * A datagram is this header and a fragment of one packet, or the header alone. It says who sent it
 * and how to reach them, because the service thread cannot fetch a peer's start-up record. */
#ifndef MCA_BTL_IB_UD_HEADER_H
#define MCA_BTL_IB_UD_HEADER_H

#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/messages/btl_ib_packet.h"
#include "btl_ib/messages/btl_ib_sequence.h"

/* A byte in the stream of packets to one peer. */
typedef struct {
    uint32_t seq, offset;
} mca_btl_ib_place_t;

enum {
    BTL_IB_UD_ASK = 1 << 0,     /* reply at once */
    BTL_IB_UD_REPLY = 1 << 1,   /* it has come back the way that the question went */
    BTL_IB_UD_GAP = 1 << 2,     /* something before that question is missing */
    BTL_IB_UD_BUSY = 1 << 3,    /* the sender holds so much that it may refuse packets */
    BTL_IB_UD_ROOM = 1 << 4,    /* the sender would accept a connection */
    BTL_IB_UD_GOODBYE = 1 << 5, /* the sender is leaving, or knows that the receiver is */
    BTL_IB_UD_GRH = 1 << 6,     /* the sender's port needs one */
    BTL_IB_UD_KEPT = 1 << 7,    /* the sender has closed a connection to make room for this one */
};

typedef struct {
    uint8_t version, flags;
    uint8_t round; /* how often the sender has gone back; a reply repeats its question's */
    uint8_t address, mtu, unused; /* which of the sender's addresses this came from, and its MTU */
    uint16_t lid;
    uint8_t gid[16];
    uint64_t token; /* the receiver's, or the sender's own while it lacks the receiver's record */
    uint32_t jobid, vpid;
    uint32_t buffer_size;
    uint32_t length;        /* of the whole packet */
    mca_btl_ib_place_t at;  /* where the fragment starts, or the next one will */
    mca_btl_ib_place_t ack; /* the sender has all that comes before */
} mca_btl_ib_ud_header_t;

_Static_assert(64 == sizeof(mca_btl_ib_ud_header_t), "wire layout");

static inline bool mca_btl_ib_place_is_after(mca_btl_ib_place_t a, mca_btl_ib_place_t b)
{
    return a.seq != b.seq ? mca_btl_ib_is_after(a.seq, b.seq) : a.offset > b.offset;
}

/* Whether a datagram of `size` bytes is well formed, for packets of up to `longest`. */
static inline bool mca_btl_ib_ud_header_is_sound(const mca_btl_ib_ud_header_t *header, size_t size,
                                                 size_t longest)
{
    if (size < sizeof(*header) || BTL_IB_WIRE_VERSION != header->version
        || header->address >= BTL_IB_MAX_ADDRESSES || !mca_btl_ib_is_mtu(header->mtu)
        || !mca_btl_ib_is_buffer_size(header->buffer_size)) {
        return false;
    }
    size -= sizeof(*header);
    return 0 == size
           || (sizeof(mca_btl_ib_header_t) <= header->length && header->length <= longest
               && size <= header->length && header->at.offset <= header->length - size);
}

#endif
