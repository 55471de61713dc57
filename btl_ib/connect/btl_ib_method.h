/* Inside the connect layer: its shared state, and the interface of a connection method.
 * Everything declared here runs under the connection lock. */
#ifndef MCA_BTL_IB_METHOD_H
#define MCA_BTL_IB_METHOD_H

#include "btl_ib/connect/btl_ib_connect.h"

#include "opal/class/opal_hash_table.h"

#include <pthread.h>
#include <sys/queue.h>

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
    mca_btl_ib_handshake_t request;
    const mca_btl_ib_address_t *sender; /* UD */
    struct rdma_cm_id *cm_id;           /* rdma_cm; cleared when a link takes it */
} mca_btl_ib_caller_t;

struct mca_btl_ib_method {
    bool lossy; /* requests must be repeated; a notice needs no queue pair */
    /* Sets the address's `listener` and the listener's `fd`. `close` follows even a failure. */
    int (*open)(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause);
    int (*start)(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause);
    void (*close)(mca_btl_ib_listener_t *listener);
    /* Reports what has happened through the mca_btl_ib_on_* functions. Does not block. */
    void (*poll)(mca_btl_ib_listener_t *listener);

    /* Sends link->said. */
    int (*request)(mca_btl_ib_link_t *link, mca_btl_ib_cause_t *cause);
    /* Readies the queue pair, given what the other end said. `caller` is NULL when we dialled. */
    int (*join)(mca_btl_ib_link_t *link, const mca_btl_ib_handshake_t *heard,
                mca_btl_ib_caller_t *caller, mca_btl_ib_cause_t *cause);
    /* An accept needs the joined link; a refusal takes NULL. */
    int (*answer)(mca_btl_ib_caller_t *caller, mca_btl_ib_link_t *link,
                  const mca_btl_ib_handshake_t *answer, mca_btl_ib_cause_t *cause);
    void (*hang_up)(mca_btl_ib_link_t *link); /* optional */

    /* Only for btl_ib_call.c. The first runs without the lock, and sets errno if it fails; the
     * second tells afterwards whether the request has gone out. */
    int (*connect)(mca_btl_ib_link_t *link);
    bool (*is_out)(mca_btl_ib_link_t *link);
};

extern const mca_btl_ib_method_t mca_btl_ib_method_ud, mca_btl_ib_method_rdmacm;

typedef struct {
    pthread_mutex_t lock;
    mca_btl_ib_listener_t listeners[BTL_IB_MAX_ADDRESSES];
    int listener_count;
    uint64_t token;
    opal_hash_table_t peers_by_name;
    mca_btl_ib_peer_t *peers;
    mca_btl_ib_lane_t *wanted; /* lanes being dialled */
    mca_btl_ib_link_t *parked;
    LIST_HEAD(, mca_btl_ib_call) calls;
    atomic_bool dialling; /* there are wanted lanes or calls */
    bool leaving;
} mca_btl_ib_connector_t;

extern mca_btl_ib_connector_t mca_btl_ib_connector;

static inline mca_btl_ib_listener_t *mca_btl_ib_listener_of(const mca_btl_ib_link_t *link)
{
    return &mca_btl_ib_connector.listeners[link->path.local];
}

/* btl_ib_peer.c */
mca_btl_ib_peer_t *mca_btl_ib_peer_find(opal_process_name_t name, bool create);
/* Whether this end wins when both dial. */
bool mca_btl_ib_leads(const mca_btl_ib_peer_t *peer);
/* The index of the link's path among its peer's; -1 if unknown. */
int mca_btl_ib_path_of(const mca_btl_ib_link_t *link);
void mca_btl_ib_abandon_path(mca_btl_ib_peer_t *peer, int path, mca_btl_ib_cause_t cause);
void mca_btl_ib_peer_hang_up(mca_btl_ib_peer_t *peer, const char *why);
void mca_btl_ib_peer_left(mca_btl_ib_peer_t *peer);
void mca_btl_ib_peers_free(void);

/* btl_ib_link.c */
mca_btl_ib_link_t *mca_btl_ib_link_create(mca_btl_ib_lane_t *lane, mca_btl_ib_path_t path,
                                          bool dialled, bool may_share_receives,
                                          mca_btl_ib_cause_t *cause);
/* What the link's queue pair and the other end's words settle; the route is the method's. */
mca_btl_ib_qp_terms_t mca_btl_ib_link_terms(const mca_btl_ib_link_t *link,
                                            const mca_btl_ib_handshake_t *heard);
void mca_btl_ib_link_up(mca_btl_ib_link_t *link);
void mca_btl_ib_link_drop(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause);
/* False if the link was parked, and may now be freed. */
bool mca_btl_ib_link_connect_ended(mca_btl_ib_link_t *link);

/* btl_ib_call.c */
/* Runs the method's `connect`. False if no thread can be had. */
bool mca_btl_ib_call_start(mca_btl_ib_link_t *link);
/* Waits for the link's call, if it has one. */
void mca_btl_ib_call_end(mca_btl_ib_link_t *link, bool interrupt);
/* Reports the calls that have failed, and interrupts those that block for a link that is down. */
void mca_btl_ib_calls_collect(void);

/* btl_ib_news.c */
void mca_btl_ib_announce_link(mca_btl_ib_link_t *link);
void mca_btl_ib_announce_peer(mca_btl_ib_peer_t *peer);
void mca_btl_ib_announce_device_failure(const mca_btl_ib_port_t *port, const char *what);

/* btl_ib_dial.c */
/* Tells the peer, with one attempt, that we are leaving or which of our ports are down. */
void mca_btl_ib_notify(mca_btl_ib_peer_t *peer);
void mca_btl_ib_run_timers(void);
/* The link that awaits this answer, if any. */
mca_btl_ib_link_t *mca_btl_ib_awaiting(const mca_btl_ib_handshake_t *answer);
void mca_btl_ib_on_answer(mca_btl_ib_link_t *link, const mca_btl_ib_handshake_t *answer);
/* For a link in any state. */
void mca_btl_ib_on_trouble(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause);

/* btl_ib_answer.c */
void mca_btl_ib_on_request(mca_btl_ib_caller_t *caller);

/* btl_ib_service.c */
/* Returns an error number. */
int mca_btl_ib_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
int mca_btl_ib_service_start(mca_btl_ib_cause_t *cause);
void mca_btl_ib_service_wake(void);
/* Handles whatever is pending. */
void mca_btl_ib_service_once(void);
/* Without the lock. */
void mca_btl_ib_service_stop(void);

#endif
