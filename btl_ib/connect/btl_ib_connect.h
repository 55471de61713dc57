/* How two queue pairs meet, as the layers above see it.
 *
 * They ask for a lane to be dialled and later collect news: a link is up, a link is down, a peer is
 * out of reach. The service thread does the rest, so all state here is under one real lock, which
 * each of these functions takes. */
#ifndef MCA_BTL_IB_CONNECT_H
#define MCA_BTL_IB_CONNECT_H

#include "btl_ib/btl_ib_compat.h"
#include "btl_ib/connect/btl_ib_turns.h"
#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/fabric/btl_ib_pairing.h"
#include "btl_ib/fabric/btl_ib_qp.h"

typedef uint64_t mca_btl_ib_ms_t;
typedef struct mca_btl_ib_peer mca_btl_ib_peer_t;
typedef struct mca_btl_ib_lane mca_btl_ib_lane_t;
typedef struct mca_btl_ib_call mca_btl_ib_call_t;

/* One attempt at a lane, and then the connection that it became. */
typedef struct mca_btl_ib_link {
    /* Fixed once the link has been in the news. */
    mca_btl_ib_qp_t qp;
    mca_btl_ib_peer_t *peer;
    int lane_index;
    mca_btl_ib_path_t path;
    bool dialled; /* by this end, which has then posted one empty send to open a message lane */
    uint32_t attempt;
    uint8_t peer_credits; /* 0 if the peer receives on an SRQ */
    atomic_bool doubted;  /* its path has been given up since: start no atomic on it */

    /* The connect layer's own. */
    mca_btl_ib_lane_t *lane; /* NULL once down */
    mca_btl_ib_handshake_t said;
    struct rdma_cm_id *cm_id;
    mca_btl_ib_call_t *call;
    mca_btl_ib_cause_t cause;
    bool was_up, in_news;
    /* iWARP can destroy neither id nor queue pair before its connect has ended, without waiting for
     * that. A link that goes down meanwhile is parked. */
    bool connecting, released;
    struct mca_btl_ib_link *next_news, *next_parked;
} mca_btl_ib_link_t;

/* How an attempt ended. */
typedef struct {
    mca_btl_ib_cause_t cause;
    const mca_btl_ib_port_t *port;
    bool at_peer;
    enum {
        BTL_IB_SAYS_WHY,
        BTL_IB_SAYS_LITTLE,
        BTL_IB_SAYS_NOTHING,
    } worth;
} mca_btl_ib_failure_t;

struct mca_btl_ib_lane {
    mca_btl_ib_turns_t turns;
    mca_btl_ib_link_t *link;
    mca_btl_ib_peer_t *peer;
    mca_btl_ib_lane_t *next_wanted;
    mca_btl_ib_ms_t troubled_since, tried_at, due, repeat_at;
    mca_btl_ib_failure_t failure; /* the latest of those that say most, to name if we give up */
    uint8_t index, tries;
    uint8_t renewals; /* of patience, since a link last did useful work */
    bool wanted, listed;
    uint8_t last_path; /* one more than the index of the path that it was last up on */
};

struct mca_btl_ib_peer {
    opal_process_name_t name;
    /* From its record; NULL addresses until mca_btl_ib_peer_describe, and fixed from then on. */
    mca_btl_ib_address_t *addresses;
    mca_btl_ib_pairing_t pairing;
    uint64_t token;
    uint32_t buffer_size;
    bool several_adapters;
    bool has_atomics;      /* its host does them in hardware */
    uint16_t atomic_paths; /* a bit per path over which we can ask that hardware directly */
    char host[BTL_IB_NAME_SIZE];

    struct mca_btl_base_endpoint_t *endpoint; /* belongs to the layers above */

    /* The connect layer's own. */
    mca_btl_ib_lane_t lanes[BTL_IB_LANES];
    mca_btl_ib_lane_t served[BTL_IB_LANE_NOTICE]; /* its one-sided lanes to us */
    uint16_t suspect_paths;
    bool linked, gone, in_news;
    const mca_btl_ib_lane_t *given_up; /* until that has been in the news */
    mca_btl_ib_peer_t *next, *next_news;
};

typedef struct {
    enum {
        BTL_IB_NEWS_NONE,
        BTL_IB_NEWS_LINK_UP,
        /* The last news of a link, perhaps also the first. It is then the caller's to release. */
        BTL_IB_NEWS_LINK_DOWN,
        BTL_IB_NEWS_PEER_MET,
        BTL_IB_NEWS_PEER_GONE, /* it said goodbye */
        BTL_IB_NEWS_PEER_UNREACHABLE,
        BTL_IB_NEWS_DEVICE_FAILED,
    } kind;
    mca_btl_ib_link_t *link;
    mca_btl_ib_peer_t *peer;
    const mca_btl_ib_port_t *port;
    mca_btl_ib_cause_t cause;
    bool was_up, peer_gone, refused;
} mca_btl_ib_news_t;

/* Set while there may be news. */
extern atomic_bool mca_btl_ib_has_news;

/* Listens on every address of the fabric and fills in `record`. On failure returns the port at
 * fault, with everything undone. */
const mca_btl_ib_port_t *mca_btl_ib_connect_open(mca_btl_ib_record_t *record,
                                                 mca_btl_ib_cause_t *cause);
/* Starts to answer requests, which costs a thread and, with UD, pinned memory. May be repeated. */
int mca_btl_ib_connect_start(mca_btl_ib_cause_t *cause);
/* Says goodbye, waiting a bounded time, and takes every link down. Their news remains. */
void mca_btl_ib_connect_leave(void);
void mca_btl_ib_connect_close(void);

/* Finds or makes the peer; NULL when out of memory. */
mca_btl_ib_peer_t *mca_btl_ib_peer_get(opal_process_name_t name);
/* Pairs our addresses with the peer's. False when out of memory. */
bool mca_btl_ib_peer_describe(mca_btl_ib_peer_t *peer, const mca_btl_ib_record_t *record);

/* Tries path after path until the lane is up or patience ends. `afresh` restarts that patience:
 * it says that the lane's last link did useful work. */
void mca_btl_ib_dial(mca_btl_ib_peer_t *peer, int lane, bool afresh);
/* Takes a link down; with `blame_path`, its siblings leave that path too if there is another. */
void mca_btl_ib_link_fail(mca_btl_ib_link_t *link, mca_btl_ib_cause_t cause, bool blame_path);
/* Once its completions have been polled. */
void mca_btl_ib_link_release(mca_btl_ib_link_t *link);

mca_btl_ib_news_t mca_btl_ib_next_news(void);
/* Moves our own dials along: the service thread may have to wait for this very core. */
void mca_btl_ib_connect_hurry(void);

mca_btl_ib_ms_t mca_btl_ib_now(void);
/* How long a lane may stay down. */
int mca_btl_ib_patience_seconds(void);

#endif
