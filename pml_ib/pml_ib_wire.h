/* The messages between two ranks. Their kind travels as the core's tag, or the BTL's. Fields are in
 * the host's byte order.
 *
 *   EAGER          envelope, data
 *   OFFER          envelope, offer, and then keys, or all of the data, or nothing
 *   PAUSE, RESUME  envelope
 *   DONE           reply
 *   CLEAR          reply
 *   DATA           fragment, data
 *   WRITTEN        fragment
 *   HALF           envelope, the 32-bit size of the whole, data
 *
 * A communicator's long name follows the envelope. On a BTL, a 32-bit number precedes the message.
 */
#ifndef MCA_PML_IB_WIRE_H
#define MCA_PML_IB_WIRE_H

#include <stdint.h>

typedef enum {
    PML_IB_EAGER,
    PML_IB_OFFER,   /* the sender waits for DONE or CLEAR */
    PML_IB_PAUSE,   /* too much of the sender's data is unexpected, so it must send offers */
    PML_IB_RESUME,  /* it may send eagerly again */
    PML_IB_DONE,    /* a receive has matched the offer, and has its data */
    PML_IB_CLEAR,   /* a receive has matched the offer, and wants fragments */
    PML_IB_DATA,    /* one of those */
    PML_IB_WRITTEN, /* the same, but a put has brought the data */
    PML_IB_HALF,    /* of an eager message; only on the core, where the other half comes next */
    PML_IB_KINDS
} mca_pml_ib_kind_t;

enum {
    PML_IB_LONG_NAME = UINT16_MAX, /* as a context */
    PML_IB_LONGEST_KEYS = 64,
    PML_IB_LONGEST_HEADER = 128,
};

typedef struct {
    int32_t tag, source;
    uint32_t context; /* the communicator's index */
} mca_pml_ib_envelope_t;

typedef struct {
    uint64_t size;
    uint64_t address; /* not 0 if the receiver may read the data there */
    uint32_t send_id;
    uint32_t by_core; /* the keys are the core's, and not a BTL's handle */
} mca_pml_ib_offer_t;

typedef struct {
    uint32_t send_id, receive_id;
    uint64_t size;    /* to send, which is less than the offer's if the receive is too short */
    uint64_t address; /* not 0 if the sender may put the data there */
} mca_pml_ib_reply_t;

typedef struct {
    uint32_t receive_id, length;
    uint64_t offset;
} mca_pml_ib_fragment_t;

#endif
