/* An endpoint is all that the core keeps for one peer. */
#ifndef MCA_BTL_IB_ENDPOINT_H
#define MCA_BTL_IB_ENDPOINT_H

#include "btl_ib/messages/btl_ib_backlog.h"
#include "btl_ib/messages/btl_ib_credits.h"
#include "btl_ib/messages/btl_ib_replay.h"
#include "btl_ib/messages/btl_ib_ring.h"
#include "btl_ib/messages/btl_ib_send.h"
#include "btl_ib/messages/btl_ib_sequence.h"
#include "btl_ib/messages/btl_ib_timers.h"

/* What is kept only while the peer has connections. */
typedef struct {
    mca_btl_ib_ring_t ring;
    mca_btl_ib_remote_ring_t remote_ring;
    mca_btl_ib_replay_t replay;
    mca_btl_ib_time_t starved_since;    /* for lack of a pinned buffer */
    const mca_btl_ib_port_t *told_port; /* of the last loss that the user heard of */
    time_t told_at;
} mca_btl_ib_connected_t;

struct mca_btl_ib_endpoint {
    mca_btl_ib_slot_t slot; /* the next inline slot, for mca_btl_ib_reserve */
    mca_btl_ib_sequence_t sequence;
    mca_btl_ib_credits_t credits;
    mca_btl_ib_sender_t sender;
    mca_btl_ib_connected_t *connected; /* for other peers, a shared one that stays empty */
    mca_btl_ib_backlog_t backlog;
    mca_btl_ib_timers_t timers;
    mca_btl_ib_peer_t *peer;
    struct mca_btl_ib_rdma *rdma; /* made at first use */
    struct mca_btl_ib_flow *flow; /* while datagrams are under way */
    struct {                      /* what outlasts a flow */
        uint8_t window, backoff;
        uint8_t wins; /* over holders, since it last had a connection */
        bool peer_has_room : 1, peer_keeps_room : 1;
        bool is_owed_answers : 1; /* to puts, gets or atomics */
        bool is_lossy : 1;        /* there has been a gap since the window was last at its widest */
    } ud;
    struct { /* belongs to core/btl_ib_admission.c */
        uint32_t packets;
        uint16_t score, halvings;
    } usage;
    struct { /* belongs to core/btl_ib_recovery.c */
        bool listed : 1, reported : 1;
    } recovery;
};

_Static_assert(BTL_IB_HEADER_SIZE == sizeof(mca_btl_ib_header_t)
                   && (int) BTL_IB_MAX_DEVICES == BTL_IB_MAX_PORTS
                   && (int) BTL_IB_FIRST_CORE_TAG == BTL_IB_TAG_ASK,
               "the headers agree");
_Static_assert(0 == offsetof(mca_btl_ib_endpoint_t, slot), "mca_btl_ib_reserve relies on it");

/* Those whose timers have something to do. */
extern __attribute__((visibility("hidden"))) mca_btl_ib_endpoint_t *mca_btl_ib_timed_endpoints;

/* Finds or makes it. NULL, and a fault, if the process is out of memory. */
mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_of(mca_btl_ib_peer_t *peer);
void mca_btl_ib_endpoints_close(void);
/* Gives it a `connected` of its own. False as above. */
bool mca_btl_ib_endpoint_expand(mca_btl_ib_endpoint_t *endpoint);
/* Frees that, once no connection is left. */
void mca_btl_ib_endpoint_shrink(mca_btl_ib_endpoint_t *endpoint);

static inline void mca_btl_ib_start_timers(mca_btl_ib_endpoint_t *endpoint)
{
    if (OPAL_UNLIKELY(!endpoint->timers.listed)) {
        endpoint->timers.listed = true;
        endpoint->timers.next = mca_btl_ib_timed_endpoints;
        mca_btl_ib_timed_endpoints = endpoint;
    }
}

/* Sends new messages through the backlog, until a flush finds the way clear again. */
static inline void mca_btl_ib_block(mca_btl_ib_endpoint_t *endpoint)
{
    endpoint->sender.clear = false;
    endpoint->slot.limit = 0;
}

BTL_IB_INLINE bool mca_btl_ib_has_room(const mca_btl_ib_endpoint_t *endpoint)
{
    return (mca_btl_ib_in_flight(&endpoint->sequence) < BTL_IB_IN_FLIGHT || endpoint->sender.urgent)
           && mca_btl_ib_unacknowledged(&endpoint->sequence) < BTL_IB_SEND_WINDOW
           && endpoint->sender.queue_room > 0
           && mca_btl_ib_credits_allow_message(&endpoint->credits);
}

/* A buffer to post from, or NULL. Past twice the budget a peer still gets two, so that peers which
 * acknowledge nothing cannot stop the others. Datagrams are copies, so theirs is not pinned. */
BTL_IB_INLINE mca_btl_ib_buffer_t *mca_btl_ib_take_for_packet(const mca_btl_ib_endpoint_t *endpoint,
                                                              size_t length)
{
    if (OPAL_UNLIKELY(endpoint->sender.by_datagram)) {
        return mca_btl_ib_buffer_take_unpinned(length);
    }
    mca_btl_ib_pool_t *pool = mca_btl_ib_pinned_pool_for(length);
    if (OPAL_UNLIKELY(pool->in_use >= 2 * pool->budget)
        && mca_btl_ib_unacknowledged(&endpoint->sequence) >= 2) {
        return NULL;
    }
    return mca_btl_ib_buffer_take(pool);
}

/* Every packet that leaves carries the ACK and the credits. */
BTL_IB_INLINE void mca_btl_ib_put_ack(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_header_t *header)
{
    endpoint->sequence.ack_sent = endpoint->sequence.expected;
    endpoint->sequence.ack_urged = false;
    header->ack = (uint16_t) endpoint->sequence.expected;
    header->reposted = mca_btl_ib_credits_tell(&endpoint->credits);
}

BTL_IB_INLINE bool mca_btl_ib_ack_is_due(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_sequence_t *sequence = &endpoint->sequence;
    return sequence->ack_urged || sequence->expected - sequence->ack_sent >= sequence->ack_every
           || mca_btl_ib_credits_owed(&endpoint->credits);
}

/* Frees the retained packets before `acked`. */
BTL_IB_INLINE void mca_btl_ib_release_through(mca_btl_ib_endpoint_t *endpoint, uint32_t acked)
{
    mca_btl_ib_buffer_queue_t *retained = &endpoint->sender.retained;
    while (NULL != retained->head && mca_btl_ib_is_after(acked, retained->head->seq)) {
        mca_btl_ib_buffer_release(mca_btl_ib_buffer_pop(retained));
    }
    endpoint->sequence.acked = acked;
    if (mca_btl_ib_is_after(acked, endpoint->sequence.delivered)) {
        endpoint->sequence.delivered = acked;
    }
}

/* For a number that is after the last ACK, and not after the next packet. */
BTL_IB_INLINE void mca_btl_ib_take_ack(mca_btl_ib_endpoint_t *endpoint, uint32_t acked)
{
    if (OPAL_LIKELY(!endpoint->connected->replay.active)) {
        mca_btl_ib_release_through(endpoint, acked);
    } else {
        mca_btl_ib_replay_note_ack(&endpoint->connected->replay, acked);
    }
}

static inline bool mca_btl_ib_is_closing(const mca_btl_ib_endpoint_t *endpoint)
{
    return NULL != endpoint->sender.connection && endpoint->sender.connection->closing.active;
}

/* The packets before this number are known to be at the peer. On iWARP a completion says only that
 * the local stack has taken the bytes. */
static inline uint32_t mca_btl_ib_arrived(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_connection_t *connection = endpoint->sender.connection;
    return NULL != connection && !connection->device->iwarp ? endpoint->sequence.delivered
                                                            : endpoint->sequence.acked;
}

#endif
