/* What travels on a message lane, and the checks on it. Needs no device and no Open MPI.
 *
 * A packet is a header and then one message, or several, or none. It goes as a send or, if small,
 * as an RDMA write into the receiver's ring. Packets with messages are numbered. */
#ifndef MCA_BTL_IB_PACKET_H
#define MCA_BTL_IB_PACKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    BTL_IB_SEND_WINDOW = 64, /* packets that may be unacknowledged */
    /* The tags of the core's own messages, each of which starts with a mca_btl_ib_control_t. */
    BTL_IB_TAG_ASK = 0xfe,
    BTL_IB_TAG_RING = 0xff,
};

enum {
    BTL_IB_PACKED = 1 << 0,   /* a run of parts follows */
    BTL_IB_PURE_ACK = 1 << 1, /* nothing follows, and `seq` means nothing */
    BTL_IB_ACK_NOW = 1 << 2,  /* the sender waits for the acknowledgement */
    BTL_IB_WAKE = 1 << 3,     /* a pure ACK that was sent as a solicited event */
    BTL_IB_FIN = 1 << 4,      /* such a one, after which no packet follows on this connection */
    BTL_IB_GOODBYE = 1 << 5,  /* with FIN: the sender is leaving */
};

/* The counts are the low bits of running totals. */
typedef struct {
    uint16_t seq;
    uint16_t ack;      /* packets that the sender has received */
    uint16_t reposted; /* receives that the sender has posted again on this connection */
    uint8_t tag, flags;
} mca_btl_ib_header_t;

/* Precedes each message of a packed packet; the message is padded to eight bytes. */
typedef struct {
    uint32_t length;
    uint8_t tag, unused[3];
} mca_btl_ib_part_t;

enum {
    BTL_IB_RING_OFFER,
    BTL_IB_RING_RECALL,
    BTL_IB_RING_RETURN,
    BTL_IB_ASK_ADD,
    BTL_IB_ASK_SWAP,
    BTL_IB_ASK_PUT, /* a part of its data follows */
    BTL_IB_ASK_GET,
    BTL_IB_ANSWER, /* to a get there are several, with a part of its data each */
};

typedef struct {
    uint8_t kind;
    uint8_t checked; /* ring offer: records need a checksum */
    uint8_t is_last; /* of the parts of a put */
    uint8_t unused;
    uint32_t id;      /* of the ring's connection, or of the request */
    uint64_t address; /* where the ring's first slot ends; the target's; an answer's offset */
    uint64_t operand; /* of a get, its size */
    uint64_t compare;
    uint32_t rkeys[6];
} mca_btl_ib_control_t;

/* Packet number n goes into slot n modulo the send window, at the slot's end: the packet, padding,
 * a checksum unless bytes land in order, and this. */
typedef struct {
    uint32_t length, seq;
} mca_btl_ib_stamp_t;

/* Past a few lines, a checksum costs more than the completion that a ring saves. */
enum {
    BTL_IB_SHORT_SLOT = 256,
    BTL_IB_LONG_SLOT = 4096 + 128,
};

_Static_assert(8 == sizeof(mca_btl_ib_header_t) && 8 == sizeof(mca_btl_ib_part_t)
                   && 56 == sizeof(mca_btl_ib_control_t) && 8 == sizeof(mca_btl_ib_stamp_t),
               "wire layout");

static inline size_t mca_btl_ib_padded(size_t length)
{
    return (length + 7) & ~(size_t) 7;
}

static inline size_t mca_btl_ib_part_size(size_t length)
{
    return sizeof(mca_btl_ib_part_t) + mca_btl_ib_padded(length);
}

/* Starts a part at `at` and steps over it. Returns where its message goes. */
static inline char *mca_btl_ib_part_add(char **at, uint8_t tag, size_t length)
{
    const mca_btl_ib_part_t part = {.length = (uint32_t) length, .tag = tag};
    char *start = *at;
    /* The padding first, so that no earlier message leaks out through it. */
    memset(start + mca_btl_ib_padded(length), 0, 8);
    memcpy(start, &part, sizeof(part));
    *at += mca_btl_ib_part_size(length);
    return start + sizeof(part);
}

/* Steps `at` over one part and returns its message; NULL if it does not fit before `end`. */
static inline char *mca_btl_ib_part_read(char **at, const char *end, mca_btl_ib_part_t *part)
{
    size_t left = end - *at;
    if (left < sizeof(*part)) {
        return NULL;
    }
    memcpy(part, *at, sizeof(*part));
    if (part->length > left || mca_btl_ib_part_size(part->length) > left) {
        return NULL;
    }
    char *message = *at + sizeof(*part);
    *at += mca_btl_ib_part_size(part->length);
    return message;
}

static inline uint64_t mca_btl_ib_checksum(const char *packet, mca_btl_ib_stamp_t stamp)
{
    const uint64_t odd = 0x9e3779b97f4a7c15ULL;
    uint64_t sum = ((uint64_t) stamp.seq << 32 | stamp.length) * odd;
    for (size_t at = 0; at < stamp.length; at += 8) {
        uint64_t word;
        memcpy(&word, packet + at, sizeof(word));
        /* Twice: a flipped top bit passes one product unchanged, and the next word could undo it.
         */
        sum = (sum ^ word) * odd;
        sum = (sum << 32 | sum >> 32) * odd;
    }
    return sum;
}

static inline size_t mca_btl_ib_ring_slot_size(bool checked)
{
    return checked ? BTL_IB_SHORT_SLOT : BTL_IB_LONG_SLOT;
}

static inline size_t mca_btl_ib_ring_record_size(size_t length, bool checked)
{
    return mca_btl_ib_padded(length) + (checked ? sizeof(uint64_t) : 0)
           + sizeof(mca_btl_ib_stamp_t);
}

/* Makes a ring record of a packet, in place, and returns its size. */
static inline size_t mca_btl_ib_ring_record_seal(char *packet, mca_btl_ib_stamp_t stamp,
                                                 bool checked)
{
    memset(packet + stamp.length, 0, 8);
    char *at = packet + mca_btl_ib_padded(stamp.length);
    if (checked) {
        uint64_t sum = mca_btl_ib_checksum(packet, stamp);
        memcpy(at, &sum, sizeof(sum));
        at += sizeof(sum);
    }
    memcpy(at, &stamp, sizeof(stamp));
    return at + sizeof(stamp) - packet;
}

/* A record taken out of its slot. It ends where this ends. */
typedef struct {
    _Alignas(8) char bytes[BTL_IB_LONG_SLOT - sizeof(mca_btl_ib_stamp_t)];
    mca_btl_ib_stamp_t stamp;
} mca_btl_ib_record_copy_t;

/* Copies out of a slot whose stamp has shown the awaited number. Returns the packet, or NULL unless
 * the copy is a whole record: the adapter may still be writing. */
static inline __attribute__((always_inline)) char *
mca_btl_ib_ring_record_open(const char *slot_end, bool checked, mca_btl_ib_record_copy_t *copy)
{
    enum {
        LINE = 64 /* holds the record of the shortest messages */
    };
    char *end = (char *) (copy + 1);
    memcpy(end - LINE, slot_end - LINE, LINE);
    uint32_t length = copy->stamp.length;
    size_t trailer = mca_btl_ib_ring_record_size(0, checked);
    size_t size = mca_btl_ib_padded(length) + trailer;
    if (length < sizeof(mca_btl_ib_header_t)) {
        return NULL;
    }
    if (length > LINE - trailer) {
        if (length > mca_btl_ib_ring_slot_size(checked) - trailer) {
            return NULL;
        }
        memcpy(end - size, slot_end - size, size - LINE);
    }
    uint64_t sum;
    memcpy(&sum, end - sizeof(copy->stamp) - sizeof(sum), sizeof(sum));
    return !checked || sum == mca_btl_ib_checksum(end - size, copy->stamp) ? end - size : NULL;
}

#endif
