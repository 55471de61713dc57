/* Inside the transfer layer: the state kept for a peer, and what its files call in each other.
 *
 * One lock covers all of it, and is taken only when MPI runs with threads. Everything declared
 * here runs under it, but for the endings. It is let go around callbacks, which may send or
 * progress in their turn. */
#ifndef MCA_BTL_IB_ENDPOINT_H
#define MCA_BTL_IB_ENDPOINT_H

#include "btl_ib/transfer/btl_ib_credits.h"
#include "btl_ib/transfer/btl_ib_frag.h"
#include "btl_ib/transfer/btl_ib_transfer.h"

/* A link as this layer knows it, from its first news until its completions are all polled. */
typedef struct mca_btl_ib_pipe {
    uint32_t qp_number;
    unsigned readers; /* callbacks that are looking at its receive buffers */
    const mca_btl_ib_device_t *device;
    mca_btl_ib_endpoint_t *endpoint;
    mca_btl_ib_receives_t *receives;
    mca_btl_ib_port_t *port;
    struct mca_btl_ib_pipe *next_in_bucket;
    mca_btl_ib_link_t *link;
    struct ibv_mr *ring;    /* what the peer may write through it */
    struct ibv_mr *scratch; /* for bare packets without inline, or for confirming reads */
    unsigned bare_count;
    bool opened, failed, flushed;
    mca_btl_ib_ms_t knock_at; /* when to knock next, or 0 */
    unsigned knocks_made;
    mca_btl_ib_ms_t down_at; /* 0 until the news says so */
    unsigned sweep;
    struct mca_btl_ib_pipe *next_down;
} mca_btl_ib_pipe_t;

/* Soft-iWARP answers a connect before it listens to the socket, and overlooks what comes in between
 * until more does. So the end that dialled knocks on a new link until it is answered. */
static inline void mca_btl_ib_schedule_knock(mca_btl_ib_pipe_t *pipe)
{
    pipe->knock_at = mca_btl_ib_now() + 500ULL * ++pipe->knocks_made;
}

static inline bool mca_btl_ib_knock_is_due(const mca_btl_ib_pipe_t *pipe)
{
    return 0 != pipe->knock_at && !pipe->failed && mca_btl_ib_now() >= pipe->knock_at;
}

/* Why a lane's last link ended, until another takes over. */
typedef struct {
    const mca_btl_ib_port_t *port; /* NULL if nothing was lost */
    mca_btl_ib_cause_t cause;
} mca_btl_ib_loss_t;

typedef struct {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
} mca_btl_ib_request_t;

/* Where short records for a peer's ring are built, and stay until it acknowledges them. */
typedef struct {
    mca_btl_ib_request_t request; /* an inline write, filled in but for its place and length */
    uint16_t lengths[BTL_IB_WINDOW];
    _Alignas(8) char records[BTL_IB_WINDOW][BTL_IB_SHORT_SLOT];
} mca_btl_ib_drafts_t;

struct mca_btl_base_endpoint_t {
    /* Sending. In packet numbers, acked <= delivered <= next_seq. */
    bool clear; /* the link is open, and nothing waits or is being replayed */
    bool ring_checked;
    uint16_t ring_limit; /* longest packet for the peer's ring; 0 without one */
    uint32_t next_seq;
    size_t draft_limit; /* likewise, for a draft */
    uint32_t delivered; /* by the adapter's word or the peer's */
    uint32_t acked;     /* by the peer's word; only these are let go */
    uint32_t queue_room, ring_slot_size;
    uint16_t unsignalled, signal_every, max_inline;
    mca_btl_ib_credits_t credits;
    uint32_t ring_rkey;
    uint64_t ring_address;
    struct ibv_qp *qp; /* NULL unless the link is open */
    mca_btl_ib_pipe_t *pipe;
    mca_btl_ib_drafts_t *drafts;
    mca_btl_ib_frag_queue_t retained; /* the unacknowledged packets that are not drafts */
    mca_btl_ib_frag_queue_t waiting;
    bool reply_waits; /* among those; they then all go as soon as the window allows */
    bool gathering;   /* more replies are about to follow, and can share a packet */

    /* Receiving. */
    uint32_t expected, ack_told, ack_every;
    char *ring; /* where its first slot ends; NULL unless we poll one for this peer */
    uint32_t own_slot_size;
    mca_btl_ib_pipe_t *ring_pipe;
    bool own_ring_checked, ack_urged, in_chores, ring_recalled;
    uint32_t heat, heat_epoch, ring_mark;

    /* Replay, after a link was lost. */
    bool replaying;
    mca_btl_ib_frag_t *replay_next;
    uint32_t replay_seq, acked_in_replay, delivered_at_start;

    mca_btl_ib_peer_t *peer;
    struct mca_btl_ib_one_sided *one_sided; /* made at first use */
    mca_btl_ib_loss_t loss;
    const mca_btl_ib_port_t *told_port; /* of the last loss that the user heard of */
    mca_btl_ib_ms_t told_at, stuck_since;
    unsigned pipes;
    uint32_t expected_at_chore;
    uint8_t quiet_chores;
    bool gone;
    mca_btl_ib_endpoint_t *next, *next_chore;
};

/* What progress has to do after it has polled. */
enum {
    BTL_IB_DUE_CONFIRMATIONS = 1 << 0, /* the reads that confirm puts */
    BTL_IB_DUE_ORDERS = 1 << 1,        /* callbacks of puts, gets and atomics */
    BTL_IB_DUE_SENDS = 1 << 2,         /* callbacks of descriptors */
};

typedef struct {
    atomic_bool active; /* there is something to poll */
    bool closing;       /* nobody above is called any more */
    bool left;          /* and nobody is dialled */
    uint8_t due;
    unsigned polls;
    unsigned sweeps; /* times that every completion queue was found drained */
    unsigned burst;  /* receives since then */
    unsigned message_pipes;
    int ring_count;
    mca_btl_ib_upper_t upper;
    mca_btl_ib_endpoint_t *ringed[BTL_IB_MAX_RINGS];
    mca_btl_ib_endpoint_t *endpoints, *chores;
    unsigned long long heard; /* messages, at the last chores */
    mca_btl_ib_ms_t silent_since;
    opal_mutex_t lock;
} mca_btl_ib_transfer_t;

extern mca_btl_ib_transfer_t mca_btl_ib_transfer;

#define BTL_IB_LOCK()   OPAL_THREAD_LOCK(&mca_btl_ib_transfer.lock)
#define BTL_IB_UNLOCK() OPAL_THREAD_UNLOCK(&mca_btl_ib_transfer.lock)

/* btl_ib_endpoint.c */
mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_of(mca_btl_ib_peer_t *peer);
void mca_btl_ib_endpoint_dial(mca_btl_ib_endpoint_t *endpoint, int lane, bool afresh);
/* Whether anything that ob1 or osc asked for has yet to reach the peer. */
bool mca_btl_ib_endpoint_is_busy(const mca_btl_ib_endpoint_t *endpoint);
/* A loss of any lane that is not yet made good; NULL if there is none. */
const mca_btl_ib_loss_t *mca_btl_ib_endpoint_loss(const mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_do_chores(void);

/* Has the endpoint looked at now and then, until it owes nothing and nothing is stuck. */
static inline void mca_btl_ib_add_chore(mca_btl_ib_endpoint_t *endpoint)
{
    if (OPAL_UNLIKELY(!endpoint->in_chores)) {
        endpoint->in_chores = true;
        endpoint->next_chore = mca_btl_ib_transfer.chores;
        mca_btl_ib_transfer.chores = endpoint;
    }
}

/* btl_ib_pipe.c */
enum {
    BTL_IB_PIPE_BUCKETS = 1021
};
extern mca_btl_ib_pipe_t *mca_btl_ib_pipes[BTL_IB_PIPE_BUCKETS];

static inline mca_btl_ib_pipe_t *mca_btl_ib_pipe_find(const mca_btl_ib_device_t *device,
                                                      uint32_t qp_number)
{
    mca_btl_ib_pipe_t *pipe = mca_btl_ib_pipes[qp_number % BTL_IB_PIPE_BUCKETS];
    while (NULL != pipe && OPAL_UNLIKELY(qp_number != pipe->qp_number || device != pipe->device)) {
        pipe = pipe->next_in_bucket;
    }
    return pipe;
}

void mca_btl_ib_take_news(void);
/* Takes the link down; what follows from that arrives as news. */
void mca_btl_ib_pipe_fail(mca_btl_ib_pipe_t *pipe, const char *what, int error);
void mca_btl_ib_on_failed_work(mca_btl_ib_pipe_t *pipe, enum ibv_wc_status status);
/* Fails the pipe if it cannot. */
bool mca_btl_ib_pipe_make_scratch(mca_btl_ib_pipe_t *pipe, int access);
void mca_btl_ib_reap_pipes(bool all);

/* btl_ib_recovery.c */
void mca_btl_ib_messages_adopt(mca_btl_ib_pipe_t *pipe);
/* The end that was dialled may send once it has heard from the other. */
void mca_btl_ib_messages_open(mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_messages_lose(mca_btl_ib_pipe_t *pipe, const mca_btl_ib_news_t *news);
/* Ends the job if recovery is off. */
bool mca_btl_ib_may_recover(const mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_loss_t *loss);
void mca_btl_ib_note_recovery(mca_btl_ib_pipe_t *pipe, mca_btl_ib_loss_t *loss);
void mca_btl_ib_on_unreachable(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_news_t *news);

/* btl_ib_fault.c: one message, and the job ends. While closing they return. */
typedef enum {
    BTL_IB_CURE_FABRIC,
    BTL_IB_CURE_BUFFER,
    BTL_IB_CURE_MEMORY,
    BTL_IB_CURE_PEER_MEMORY,
    BTL_IB_CURE_RELEASE,
    BTL_IB_CURE_PROGRAM,
    BTL_IB_CURE_ADAPTER,
} mca_btl_ib_cure_t;

/* `endpoint` and `port` may be NULL. */
BTL_IB_COLD void mca_btl_ib_fatal(const mca_btl_ib_endpoint_t *endpoint,
                                  const mca_btl_ib_port_t *port, const char *event,
                                  mca_btl_ib_cause_t cause, mca_btl_ib_cure_t cure);
BTL_IB_COLD void mca_btl_ib_fatal_packet(const mca_btl_ib_endpoint_t *endpoint, const char *what);
BTL_IB_COLD void mca_btl_ib_fatal_memory(const mca_btl_ib_endpoint_t *endpoint);
BTL_IB_COLD _Noreturn void mca_btl_ib_out_of_memory(void);
void mca_btl_ib_append_peer(mca_btl_ib_text_t *text, const mca_btl_ib_peer_t *peer);

/* btl_ib_send.c */
void mca_btl_ib_send_control(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *control);
/* mca_btl_ib_sendi for all that cannot be a draft. Takes the lock itself. */
int mca_btl_ib_sendi_in_frag(mca_btl_ib_endpoint_t *endpoint, opal_convertor_t *convertor,
                             const void *header, size_t header_size, size_t payload_size,
                             uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                             mca_btl_base_descriptor_t **descriptor);

/* btl_ib_draft.c */
/* Moves the unacknowledged drafts into retained frags, for replay. False if it cannot pin them. */
bool mca_btl_ib_retain_drafts(mca_btl_ib_endpoint_t *endpoint);

/* btl_ib_backlog.c */
/* Posts what can be posted: replays, waiting messages, an acknowledgement that is due. */
void mca_btl_ib_flush(mca_btl_ib_endpoint_t *endpoint);
/* A packet with no message, if the link has room for it. */
void mca_btl_ib_send_bare(mca_btl_ib_endpoint_t *endpoint, uint8_t flags);
void mca_btl_ib_on_sent(mca_btl_ib_pipe_t *pipe, uint64_t wr_id);
/* Queues the descriptor's callback. */
void mca_btl_ib_descriptor_done(mca_btl_ib_frag_t *frag);
int mca_btl_ib_call_back_sends(void);

/* btl_ib_receive.c */
/* False if an earlier packet had to be taken from the ring instead: call again. */
bool mca_btl_ib_receive_is_next(mca_btl_ib_pipe_t *pipe, const struct ibv_wc *completion);
void mca_btl_ib_on_receive(mca_btl_ib_pipe_t *pipe, uint64_t wr_id, uint32_t length);
void mca_btl_ib_recycle_shared(mca_btl_ib_receives_t *receives, uint64_t wr_id);
bool mca_btl_ib_receive_from_ring(mca_btl_ib_endpoint_t *endpoint);

static inline char *mca_btl_ib_ring_slot_end(const mca_btl_ib_endpoint_t *endpoint, uint32_t seq)
{
    return endpoint->ring + (size_t) (seq % BTL_IB_WINDOW * endpoint->own_slot_size);
}

static inline _Atomic uint32_t *mca_btl_ib_ring_seq(const mca_btl_ib_endpoint_t *endpoint,
                                                    uint32_t seq)
{
    return (void *) (mca_btl_ib_ring_slot_end(endpoint, seq) - sizeof(uint32_t));
}

static inline bool mca_btl_ib_ring_has_packet(const mca_btl_ib_endpoint_t *endpoint)
{
    uint32_t seq = endpoint->expected;
    return seq == atomic_load_explicit(mca_btl_ib_ring_seq(endpoint, seq), memory_order_acquire);
}

/* btl_ib_ring.c */
/* A small packet has come as a send from a peer that has no ring here. */
void mca_btl_ib_ring_consider(mca_btl_ib_endpoint_t *endpoint);
void mca_btl_ib_ring_on_control(mca_btl_ib_endpoint_t *endpoint,
                                const mca_btl_ib_control_t *control);
void mca_btl_ib_ring_stop_polling(mca_btl_ib_endpoint_t *endpoint);

/* btl_ib_atomic.c */
void mca_btl_ib_atomic_on_control(mca_btl_ib_endpoint_t *endpoint,
                                  const mca_btl_ib_control_t *control);

#endif
