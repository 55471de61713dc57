/* The core in one process, without a device. Its peers come in pairs, and the datagrams that are
 * sent to one arrive as those of the other. So the real protocol runs at both ends.
 *
 * The linker must wrap the functions that Makefile.am lists. */
#ifndef WIRE_H
#define WIRE_H

#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_flow.h"

enum {
    WIRE_FIRST_PEER = 2,
    WIRE_TOKEN = 0x5151,
    WIRE_BUFFER_SIZE = 8320,
    WIRE_RANKS_PER_HOST = 128,
    WIRE_CAPACITY = 128, /* datagrams that can be under way; any more are lost */
};

typedef struct {
    mca_btl_ib_time_t arrives;
    int from, to; /* addresses */
    uint32_t size;
    union {
        mca_btl_ib_ud_header_t header;
        char bytes[BTL_IB_LONGEST_DATAGRAM];
    };
} wire_datagram_t;

typedef struct {
    mca_btl_ib_time_t now;
    bool is_send_queue_full;
    /* Gets each datagram that is sent, and passes it to wire_carry any number of times. */
    void (*on_send)(wire_datagram_t *datagram);
} wire_t;

extern wire_t wire;

/* Every process has two addresses, with these MTUs. */
void wire_open(enum ibv_mtu first, enum ibv_mtu second);
void wire_close(void);
void wire_carry(wire_datagram_t *datagram);
mca_btl_ib_endpoint_t *wire_peer(uint32_t rank);

#endif
