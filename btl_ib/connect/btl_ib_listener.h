/* The interface of a connection method, and the listener that it keeps on each of our addresses.
 * A method only carries handshakes. What they mean is decided in btl_ib_initiate.c and
 * btl_ib_accept.c. */
#ifndef MCA_BTL_IB_LISTENER_H
#define MCA_BTL_IB_LISTENER_H

#include "btl_ib/connect/btl_ib_connection.h"

typedef struct mca_btl_ib_method mca_btl_ib_method_t;

typedef struct {
    const mca_btl_ib_method_t *method;
    mca_btl_ib_local_address_t *address;
    int fd; /* readable when there is something to poll */
    void *state;
} mca_btl_ib_listener_t;

/* A request that has arrived, with the way back. */
typedef struct {
    mca_btl_ib_listener_t *listener;
    mca_btl_ib_handshake_t handshake;
    const mca_btl_ib_address_t *sender; /* UD */
    struct rdma_cm_id *cm_id;           /* rdma_cm; cleared when a connection takes it */
} mca_btl_ib_request_t;

struct mca_btl_ib_method {
    bool lossy; /* requests must be repeated, and a notice needs no queue pair */
    /* Sets the address's `listener` and the listener's `fd`. `close` follows even a failure. */
    int (*open)(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause);
    int (*start)(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause); /* optional */
    void (*close)(mca_btl_ib_listener_t *listener);
    /* Optional. Follows the address's partition to another index. */
    void (*restart)(mca_btl_ib_listener_t *listener);
    /* Passes on what has arrived to mca_btl_ib_on_request, _on_reply and _on_error. */
    void (*poll)(mca_btl_ib_listener_t *listener);

    /* Sends the connection's handshake, `sent`. */
    int (*request)(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause);
    /* Takes the queue pair to RTS. `request` is NULL at the end that initiated. */
    int (*connect_qp)(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *heard,
                      mca_btl_ib_request_t *request, mca_btl_ib_cause_t *cause);
    /* An accept comes with its connection, and a rejection with NULL. */
    int (*reply)(mca_btl_ib_request_t *request, mca_btl_ib_connection_t *connection,
                 const mca_btl_ib_handshake_t *reply, mca_btl_ib_cause_t *cause);
    void (*disconnect)(mca_btl_ib_connection_t *connection); /* optional */

    /* Only for btl_ib_connect_thread.c. The first runs without the lock, and sets errno if it
     * fails. The second tells afterwards whether the request has gone out. */
    int (*connect)(mca_btl_ib_connection_t *connection);
    bool (*is_out)(mca_btl_ib_connection_t *connection);
};

extern const mca_btl_ib_method_t mca_btl_ib_method_ud, mca_btl_ib_method_rdmacm;

typedef struct {
    mca_btl_ib_listener_t at[BTL_IB_MAX_ADDRESSES];
    int count;
    uint64_t token; /* a request must show it */
    bool leaving;   /* every request is now rejected with BTL_IB_REJECTED_GONE */
} mca_btl_ib_listeners_t;

extern mca_btl_ib_listeners_t mca_btl_ib_listeners;

static inline mca_btl_ib_listener_t *
mca_btl_ib_listener_of(const mca_btl_ib_connection_t *connection)
{
    return &mca_btl_ib_listeners.at[connection->path.local];
}

/* How long a lane may stay down. With recovery off, a first connection still gets its time. */
static inline mca_btl_ib_time_t mca_btl_ib_timeout(void)
{
    int seconds = mca_btl_ib_settings.recovery_timeout;
    return (0 != seconds ? seconds : 60) * BTL_IB_SECOND;
}

#endif
