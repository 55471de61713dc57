/* The table of peers. Each has its addresses and its lanes, and a lane holds one connection at a
 * time. */
#ifndef MCA_BTL_IB_PEER_H
#define MCA_BTL_IB_PEER_H

#include "btl_ib/base/btl_ib_clock.h"
#include "btl_ib/btl_ib_core.h"
#include "btl_ib/connect/btl_ib_state.h"
#include "btl_ib/connect/btl_ib_host.h"
#include "btl_ib/memory/btl_ib_pinning.h"

typedef struct mca_btl_ib_connection mca_btl_ib_connection_t;
typedef struct mca_btl_ib_peer mca_btl_ib_peer_t;

/* How an attempt to connect ended. */
typedef struct {
    mca_btl_ib_cause_t cause;
    const mca_btl_ib_port_t *port;
    mca_btl_ib_shortage_t shortage; /* if the cause is ENOMEM */
    mca_btl_ib_time_t time;
    bool at_peer;
    enum {
        BTL_IB_FULL_DETAIL,
        BTL_IB_SOME_DETAIL,
        BTL_IB_NO_DETAIL,
    } detail;
} mca_btl_ib_failure_t;

/* Why a lane's last connection ended. */
typedef struct {
    const mca_btl_ib_port_t *port; /* NULL if nothing was lost, or another has taken over */
    mca_btl_ib_cause_t cause;
} mca_btl_ib_loss_t;

typedef struct mca_btl_ib_lane {
    mca_btl_ib_connection_t *connection;
    mca_btl_ib_peer_t *peer;
    mca_btl_ib_attempts_t attempts;
    uint8_t index;
    /* Each is one more than the index of a path, or 0. */
    uint16_t last_path; /* that it was last connected on */
    uint16_t only_path; /* that it is to try, whatever is known of it */
    mca_btl_ib_loss_t loss;

    /* While it is being connected. */
    bool wanted, listed;
    bool waits_for_room; /* in a budget, here or at the peer; such time does not count */
    uint8_t tries, refusals;
    mca_btl_ib_time_t failing_since, tried_at, next_try, next_repeat;
    mca_btl_ib_failure_t failure; /* the most informative so far, for the message on timeout */
    struct mca_btl_ib_lane *next_wanted;
} mca_btl_ib_lane_t;

enum {
    BTL_IB_ALL_LANES = BTL_IB_LANES + BTL_IB_LANE_NOTICE
};

/* What a process has of its own at one address. */
typedef struct {
    uint32_t listener, ud; /* the second is 0 if it has no datagrams there */
} mca_btl_ib_numbers_t;

enum {
    BTL_IB_FEW_ADDRESSES = 2
};

/* There may be a hundred thousand, so whatever few peers need is made on demand. */
struct mca_btl_ib_peer {
    opal_process_name_t name;
    mca_btl_ib_endpoint_t *endpoint; /* belongs to the layers above */
    /* NULL while it has no connection and none is being made. The lanes that it alone posts on
     * follow ours. */
    mca_btl_ib_lane_t *lanes;
    struct mca_btl_ib_liveness *liveness; /* made when first needed */
    mca_btl_ib_peer_t *next, *next_in_bucket, *next_event;

    /* From its record. Only an MPI thread can fetch that, so a peer may make contact before. */
    mca_btl_ib_host_t *host;
    uint64_t token;
    union {
        mca_btl_ib_numbers_t few[BTL_IB_FEW_ADDRESSES], *many;
    } numbers;
    uint32_t buffer_size; /* or from what it has sent */
    uint16_t tcp_port;    /* in network byte order */

    uint16_t connections; /* draining ones included */
    /* Sets of mca_btl_ib_path_bit. The peer itself may be to blame, so they are not its host's. */
    uint64_t suspect_paths;  /* on which attempts to connect have failed */
    uint64_t silent_paths;   /* on which datagrams go unanswered */
    uint32_t newest_attempt; /* of the peer's, on lanes that have been freed */
    bool looked_up : 1;
    bool in_contact : 1;
    bool is_parting : 1; /* one end has said goodbye on a connection, which is closing */
    bool gone : 1;       /* it has finalized, or has been reported as lost */
    bool has_fault : 1;
    bool is_deaf_to_datagrams : 1; /* though it is running */
    /* See core/btl_ib_contact.h. */
    bool is_taken : 1, is_declined : 1;
    bool we_propose : 1, it_proposes : 1; /* to decline each other */

    /* What the layers above have yet to hear. */
    bool in_events : 1, in_lookups : 1;
    bool needs_room : 1;     /* for a connection, since it has no datagrams */
    uint8_t refused_lanes;   /* a bit for each that has found no queue pair */
    uint8_t timed_out_lanes; /* the same for those that have found no path */
};

/* All of them, newest first. */
extern mca_btl_ib_peer_t *mca_btl_ib_peers;

void mca_btl_ib_peers_close(void);

mca_btl_ib_peer_t *mca_btl_ib_peer_find(opal_process_name_t name);
/* Goes through all peers, gives NULL, and starts again. */
mca_btl_ib_peer_t *mca_btl_ib_next_peer_in_turn(void);
/* Finds or makes the peer. NULL when out of memory. */
mca_btl_ib_peer_t *mca_btl_ib_peer_get(opal_process_name_t name);
/* Pairs our addresses with the peer's. False when out of memory. */
bool mca_btl_ib_peer_describe(mca_btl_ib_peer_t *peer, const mca_btl_ib_record_t *record);

/* One of the addresses in its record. */
mca_btl_ib_address_t mca_btl_ib_address_of(mca_btl_ib_peer_t *peer, int index);

/* Finds or makes them. NULL when out of memory. */
mca_btl_ib_lane_t *mca_btl_ib_lanes_of(mca_btl_ib_peer_t *peer);
/* Does nothing while one is being connected. The peer must have no connection. */
void mca_btl_ib_lanes_free(mca_btl_ib_peer_t *peer);
/* Numbers an attempt. They are counted over all lanes, so that a lane need not outlast its use. */
uint32_t mca_btl_ib_next_attempt(mca_btl_ib_lane_t *lane);

/* Whether this end wins when both connect at once. */
bool mca_btl_ib_leads(const mca_btl_ib_peer_t *peer);
/* The index of the path among the peer's; -1 if unknown. */
int mca_btl_ib_path_index(const mca_btl_ib_peer_t *peer, mca_btl_ib_path_t path);
void mca_btl_ib_append_peer(mca_btl_ib_text_t *text, const mca_btl_ib_peer_t *peer);

/* Past 64 paths several share a bit. That does no harm, since suspicion only orders the tries. */
static inline uint64_t mca_btl_ib_path_bit(int path)
{
    return UINT64_C(1) << (unsigned) path % 64;
}

static inline bool mca_btl_ib_is_self(const mca_btl_ib_peer_t *peer)
{
    return 0 == opal_compare_proc(peer->name, OPAL_PROC_MY_NAME);
}

static inline bool mca_btl_ib_has_record(const mca_btl_ib_peer_t *peer)
{
    return &mca_btl_ib_unknown_host != peer->host;
}

static inline mca_btl_ib_numbers_t *mca_btl_ib_numbers_of(mca_btl_ib_peer_t *peer)
{
    return peer->host->address_count <= BTL_IB_FEW_ADDRESSES ? peer->numbers.few
                                                             : peer->numbers.many;
}

/* The lane's connection, in any state, or NULL. */
static inline mca_btl_ib_connection_t *mca_btl_ib_connection_on(const mca_btl_ib_peer_t *peer,
                                                                int lane)
{
    return NULL != peer->lanes ? peer->lanes[lane].connection : NULL;
}

/* Whether only its initiator posts on this lane. */
static inline bool mca_btl_ib_lane_is_one_way(const mca_btl_ib_peer_t *peer, int lane)
{
    return BTL_IB_LANE_ATOMICS == lane
           || (BTL_IB_LANE_MESSAGES != lane && mca_btl_ib_is_self(peer));
}

/* Whether the lane's work can go over the message connection instead, if queue pairs are short. A
 * process has none to itself. */
static inline bool mca_btl_ib_lane_is_optional(const mca_btl_ib_lane_t *lane)
{
    return BTL_IB_LANE_MESSAGES < lane->index && lane->index < BTL_IB_LANE_NOTICE
           && !mca_btl_ib_is_self(lane->peer);
}

#endif
