/* The budget of locked memory, memory regions and queue pairs. Safe in any thread.
 *
 * Message connections come first, so room for those that are yet to be made is kept free.
 * Everything else asks first, and has a slower way if the answer is no: a message is copied, a ring
 * is not offered, RDMA shares the message connection. */
#ifndef MCA_BTL_IB_PINNING_H
#define MCA_BTL_IB_PINNING_H

#include "btl_ib/fabric/btl_ib_fabric.h"

typedef enum {
    BTL_IB_OTHER_MEMORY, /* of the host or the adapter */
    BTL_IB_LOCKED_MEMORY,
    BTL_IB_REGIONS,
    BTL_IB_QUEUE_PAIRS,
} mca_btl_ib_resource_t;

/* Small enough to tell a peer in a handshake. */
typedef struct {
    uint32_t held; /* by this rank; locked memory is in KiB */
    uint32_t limit;
    mca_btl_ib_resource_t resource;
} mca_btl_ib_shortage_t;

/* Reads the locked-memory limit. */
void mca_btl_ib_pinning_open(void);
/* Bytes that this process may lock; UINT64_MAX if nothing holds it back. */
uint64_t mca_btl_ib_pinning_limit(void);
/* The least that lets a rank with this many devices talk to a peer. */
uint64_t mca_btl_ib_pinning_needed(int devices);
/* The limit, less what stays free for the core's own needs. */
uint64_t mca_btl_ib_pinning_allowance(void);

/* Whether one more region of this size leaves room for connections and for send buffers. With 0,
 * whether that room is there now. */
bool mca_btl_ib_may_pin(uint64_t bytes);
/* The same for a send or receive buffer, which has to leave room only for connections. */
bool mca_btl_ib_may_pin_buffers(uint64_t bytes);
/* The same for a queue pair that carries no messages. */
bool mca_btl_ib_may_add_queue_pair(const mca_btl_ib_device_t *device);

/* As many as this rank's share of each adapter and half of its locked memory can hold. */
unsigned mca_btl_ib_affordable_connections(void);
void mca_btl_ib_limit_connections(unsigned count);
unsigned mca_btl_ib_expected_peers(void);
/* The message connections that room is kept for. */
unsigned mca_btl_ib_connections_to_come(void);

/* An adapter's queues count against the limit too. Negative when they are destroyed. */
void mca_btl_ib_count_queue_bytes(int64_t bytes);
void mca_btl_ib_count_message_connections(int change);
unsigned mca_btl_ib_message_connections(void);

/* NULL with errno set on failure. */
struct ibv_mr *mca_btl_ib_pin(mca_btl_ib_device_t *device, void *base, size_t size, int access);
void mca_btl_ib_unpin(struct ibv_mr *mr);

/* Works out what has run out, after a verb that takes `resource` and so many bytes has failed. */
void mca_btl_ib_note_shortage(mca_btl_ib_resource_t resource, const mca_btl_ib_device_t *device,
                              uint64_t bytes);
/* The latest one, whether a verb or the budget refused. */
mca_btl_ib_shortage_t mca_btl_ib_last_shortage(void);
/* Has mca_btl_ib_may_pin refuse for a while, so that what transfers release stays free. */
void mca_btl_ib_hold_back_pinning(void);

#endif
