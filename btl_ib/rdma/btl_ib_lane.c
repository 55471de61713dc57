#include "btl_ib/rdma/btl_ib_lane.h"

#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/messages/btl_ib_flow.h"

#include <sys/param.h>

/* A wr_id is the address of its segment. A confirming read has none. */
#define CONFIRMING_READ ((uint64_t) BTL_IB_WORK_RDMA)

enum {
    LONGEST_SEGMENT = 1 << 30,
    LOAD_PER_SEGMENT = 8192,
};

static mca_btl_ib_rdma_lane_t *follow_ups;
static unsigned lanes_with_backlog;

static void measure_paths(mca_btl_ib_rdma_t *rdma, const mca_btl_ib_peer_t *peer)
{
    rdma->stripes = mca_btl_ib_plan_lanes(peer, rdma->speeds);
    /* Over every path, since a segment may have to go again on any of them. */
    rdma->longest_segment = LONGEST_SEGMENT;
    for (int i = 0; i < peer->host->pairing.path_count; ++i) {
        mca_btl_ib_path_t path = peer->host->pairing.paths[i];
        const mca_btl_ib_address_t *ours = &mca_btl_ib_fabric.addresses[path.local].wire;
        const mca_btl_ib_address_t *theirs = &peer->host->addresses[path.remote];
        rdma->longest_segment
            = MIN(rdma->longest_segment, MIN(ours->max_message, theirs->max_message));
    }
}

mca_btl_ib_rdma_t *mca_btl_ib_rdma_create(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_rdma_t *rdma = calloc(1, sizeof(*rdma));
    if (NULL == rdma) {
        mca_btl_ib_fault_of_malloc();
        return NULL;
    }
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        TAILQ_INIT(&rdma->lanes[i].waiting);
        TAILQ_INIT(&rdma->lanes[i].posted);
    }
    TAILQ_INIT(&rdma->asked.segments);
    measure_paths(rdma, endpoint->peer);
    return endpoint->rdma = rdma;
}

static uint32_t remote_key(const mca_btl_ib_connection_t *connection,
                           const mca_btl_ib_segment_t *segment)
{
    return segment->keys.rkeys[connection->remote_key];
}

/* Memory that was registered while a device stood by has no key for it. */
BTL_IB_INLINE bool has_keys(const mca_btl_ib_connection_t *connection,
                            const mca_btl_ib_segment_t *segment)
{
    return connection->remote_key < BTL_IB_MAX_KEYS
           && BTL_IB_NO_KEY != remote_key(connection, segment)
           && BTL_IB_NO_KEY != segment->region->lkeys[connection->device->index];
}

BTL_IB_INLINE bool post(mca_btl_ib_rdma_lane_t *lane, struct ibv_send_wr *request)
{
    struct ibv_send_wr *refused;
    ++lane->connection->port->traffic.work_requests;
    int error = ibv_post_send(lane->connection->qp.verbs, request, &refused);
    if (OPAL_UNLIKELY(0 != error)) {
        lane->usable = false;
        mca_btl_ib_connection_fail(lane->connection,
                                   (mca_btl_ib_cause_t){"ibv_post_send", abs(error)}, false);
    }
    return 0 == error;
}

static void follow_up(mca_btl_ib_rdma_lane_t *lane)
{
    if (!lane->in_follow_up) {
        lane->in_follow_up = true;
        lane->next_follow_up = follow_ups;
        follow_ups = lane;
        mca_btl_ib_due |= BTL_IB_DUE_CONFIRMATIONS;
    }
}

BTL_IB_INLINE bool post_segment(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_segment_t *segment)
{
    const mca_btl_ib_connection_t *connection = lane->connection;
    struct ibv_sge sge = {(uintptr_t) segment->local, segment->length,
                          segment->region->lkeys[connection->device->index]};
    struct ibv_send_wr request;
    request.wr_id = (uintptr_t) segment | BTL_IB_WORK_RDMA;
    request.next = NULL;
    request.sg_list = &sge;
    request.num_sge = 1;
    request.opcode = segment->opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    if (mca_btl_ib_is_atomic(segment)) {
        /* An adapter must put the old value somewhere, even if nobody wants it. */
        if (NULL == segment->local) {
            sge.addr = (uintptr_t) mca_btl_ib_scratch.base;
        }
        bool swap = IBV_WR_ATOMIC_CMP_AND_SWP == segment->opcode;
        request.wr.atomic.remote_addr = segment->remote;
        request.wr.atomic.compare_add = swap ? segment->compare : segment->operand;
        request.wr.atomic.swap = segment->operand;
        request.wr.atomic.rkey = remote_key(connection, segment);
    } else {
        request.wr.rdma.remote_addr = segment->remote;
        request.wr.rdma.rkey = remote_key(connection, segment);
    }
    if (IBV_WR_RDMA_WRITE == segment->opcode) {
        bool confirms = lane->confirms || 0 != segment->keys.confirm_puts;
        request.send_flags = (confirms ? 0 : IBV_SEND_SIGNALED)
                             | (segment->length <= connection->qp.max_inline ? IBV_SEND_INLINE : 0);
        if (confirms) {
            lane->unconfirmed = segment;
            follow_up(lane);
        }
    }
    return post(lane, &request);
}

BTL_IB_INLINE bool has_room(const mca_btl_ib_rdma_lane_t *lane)
{
    return lane->usable && lane->room > 0;
}

BTL_IB_INLINE void add_posted(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_segment_t *segment)
{
    --lane->room;
    TAILQ_INSERT_TAIL(&lane->posted, segment, link);
}

/* Has the lane's first waiting segment, or a piece of it, go as a message. False if it must wait.
 */
static bool ask_for_first(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_rdma_lane_t *lane)
{
    mca_btl_ib_segment_t *segment = TAILQ_FIRST(&lane->waiting);
    if (!mca_btl_ib_may_ask(&endpoint->rdma->asked)) {
        return false;
    }
    if (segment->length <= BTL_IB_LONGEST_ASK) {
        TAILQ_REMOVE(&lane->waiting, segment, link);
        lanes_with_backlog -= TAILQ_EMPTY(&lane->waiting);
    } else if (NULL == (segment = mca_btl_ib_segment_cut(segment, BTL_IB_LONGEST_ASK))) {
        return false;
    }
    mca_btl_ib_ask(endpoint, &endpoint->rdma->asked, segment);
    return true;
}

/* A put or get on a rail can as well take another. */
static mca_btl_ib_rdma_lane_t *rail_with_keys(const mca_btl_ib_connection_t *connection,
                                              const mca_btl_ib_segment_t *segment)
{
    for (int i = BTL_IB_LANE_RDMA; i < BTL_IB_LANE_NOTICE; ++i) {
        mca_btl_ib_rdma_lane_t *rail = &connection->endpoint->rdma->lanes[i];
        if (connection->lane_index >= BTL_IB_LANE_RDMA && rail->usable
            && has_keys(rail->connection, segment)) {
            return rail;
        }
    }
    return NULL;
}

static bool post_first(mca_btl_ib_rdma_lane_t *lane)
{
    mca_btl_ib_segment_t *segment = TAILQ_FIRST(&lane->waiting);
    mca_btl_ib_rdma_lane_t *way
        = has_keys(lane->connection, segment) ? lane : rail_with_keys(lane->connection, segment);
    if (NULL == way || !has_room(way)) {
        return ask_for_first(lane->connection->endpoint, lane);
    }
    if (!post_segment(way, segment)) {
        return way != lane;
    }
    TAILQ_REMOVE(&lane->waiting, segment, link);
    lanes_with_backlog -= TAILQ_EMPTY(&lane->waiting);
    add_posted(way, segment);
    return true;
}

static void post_waiting(mca_btl_ib_rdma_lane_t *lane)
{
    while (!TAILQ_EMPTY(&lane->waiting) && has_room(lane) && post_first(lane)) {
    }
}

/* Appends the segments of `from` to the lane's backlog. */
static void add_waiting(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_segment_list_t *from)
{
    lanes_with_backlog += TAILQ_EMPTY(&lane->waiting) && !TAILQ_EMPTY(from);
    TAILQ_CONCAT(&lane->waiting, from, link);
}

static void take_waiting(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_segment_list_t *to)
{
    lanes_with_backlog -= !TAILQ_EMPTY(&lane->waiting);
    TAILQ_CONCAT(to, &lane->waiting, link);
}

bool mca_btl_ib_segments_wait(void)
{
    return lanes_with_backlog > 0;
}

/* Whether what follows a put may reach the peer's host through another adapter. One that stands by
 * counts only once it is in use. */
static bool has_several_adapters(const mca_btl_ib_peer_t *peer)
{
    bool several = peer->host->several_adapters;
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        const mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, i);
        several
            |= NULL != connection && mca_btl_ib_path_index(peer, connection->path) >= 0
               && !(peer->host->addresses[connection->path.remote].flags & BTL_IB_ADDRESS_ANCHOR);
    }
    return several;
}

static void attach(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_connection_t *connection)
{
    unsigned depth = connection->qp.send_depth;
    if (BTL_IB_LANE_MESSAGES == connection->lane_index) {
        depth = MIN(BTL_IB_ENTRIES_FOR_RDMA, depth / 2);
    } else {
        --depth; /* for the ready-to-use packet */
    }
    lane->connection = connection;
    lane->room = depth - 1; /* one entry stays free for the confirming read */
    lane->usable = true;
    lane->worked = false;
    lane->confirms = connection->device->iwarp || has_several_adapters(connection->peer);
    post_waiting(lane);
    lane->usable &= !mca_btl_ib_is_closing(connection->endpoint);
}

static void ask_for_waiting(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_rdma_lane_t *lane)
{
    while (!TAILQ_EMPTY(&lane->waiting) && ask_for_first(endpoint, lane)) {
    }
}

/* The peer may have connected the lane. Its path is then the peer's word, and must be one of ours.
 */
static bool try_to_attach(mca_btl_ib_endpoint_t *endpoint, int index)
{
    mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(endpoint->peer, index);
    if (NULL == connection || BTL_IB_READY != connection->state || NULL == connection->endpoint) {
        return false;
    }
    if (mca_btl_ib_path_index(endpoint->peer, connection->path) < 0) {
        mca_btl_ib_reject(endpoint, "a connection from an address that it has not published");
    } else {
        attach(&endpoint->rdma->lanes[index], connection);
    }
    return true;
}

/* For a lane with a backlog and no connection. */
static void find_way(mca_btl_ib_endpoint_t *endpoint, int index)
{
    mca_btl_ib_peer_t *peer = endpoint->peer;
    mca_btl_ib_rdma_t *rdma = endpoint->rdma;
    const mca_btl_ib_connection_t *messages = endpoint->sender.connection;
    /* After a fault nothing may go again, since an atomic could then take effect twice. */
    if (peer->has_fault && !peer->gone) {
        return;
    }
    if ((NULL != messages && messages->closing.fin_sent) || try_to_attach(endpoint, index)) {
        return;
    }
    if (mca_btl_ib_is_self(peer)) {
        mca_btl_ib_connect(peer, index, true);
    } else if (mca_btl_ib_use_datagrams(endpoint) || (rdma->refused >> index & 1)) {
        ask_for_waiting(endpoint, &rdma->lanes[index]);
    } else if (!mca_btl_ib_is_closing(endpoint)) {
        /* Every peer that has connections has one for messages, through which they are closed. */
        if (NULL == messages) {
            mca_btl_ib_connect(peer, BTL_IB_LANE_MESSAGES, false);
        }
        if (BTL_IB_LANE_MESSAGES != index && !(peer->refused_lanes >> index & 1)) {
            mca_btl_ib_connect(peer, index, true);
        }
    }
}

void mca_btl_ib_lanes_resume(mca_btl_ib_endpoint_t *endpoint)
{
    for (int i = 0; NULL != endpoint->rdma && i < BTL_IB_LANE_NOTICE; ++i) {
        mca_btl_ib_rdma_lane_t *lane = &endpoint->rdma->lanes[i];
        if (!TAILQ_EMPTY(&lane->waiting) && NULL == lane->connection) {
            find_way(endpoint, i);
        } else {
            post_waiting(lane);
        }
    }
}

void mca_btl_ib_lanes_pause(mca_btl_ib_endpoint_t *endpoint)
{
    for (int i = 0; NULL != endpoint->rdma && i < BTL_IB_LANE_NOTICE; ++i) {
        endpoint->rdma->lanes[i].usable = false;
    }
}

void mca_btl_ib_lane_submit(mca_btl_ib_endpoint_t *endpoint, int index,
                            mca_btl_ib_segment_t *segment)
{
    mca_btl_ib_rdma_t *rdma = endpoint->rdma;
    /* The message connection need not lead to the anchor, so work for that goes as messages. */
    if (OPAL_UNLIKELY(rdma->refused >> index & 1) && BTL_IB_LANE_ATOMICS != index) {
        index = BTL_IB_LANE_MESSAGES;
    }
    mca_btl_ib_rdma_lane_t *lane = &rdma->lanes[index];
    bool first = TAILQ_EMPTY(&lane->waiting);
    if (OPAL_LIKELY(first && has_room(lane) && has_keys(lane->connection, segment)
                    && post_segment(lane, segment))) {
        add_posted(lane, segment);
        return;
    }
    TAILQ_INSERT_TAIL(&lane->waiting, segment, link);
    lanes_with_backlog += first;
    mca_btl_ib_watchdog_start();
    if (first && NULL == lane->connection) {
        find_way(endpoint, index);
    } else if (first) {
        post_waiting(lane);
    }
}

/* A write's completion is only local on iWARP, and elsewhere orders it only against what follows
 * through the same adapter. Reading back its last byte settles it and every write before it. */
void mca_btl_ib_confirm_puts(void)
{
    while (NULL != follow_ups) {
        mca_btl_ib_rdma_lane_t *lane = follow_ups;
        follow_ups = lane->next_follow_up;
        lane->in_follow_up = false;
        mca_btl_ib_segment_t *last = lane->unconfirmed;
        if (NULL == last || lane->confirming || BTL_IB_READY != lane->connection->state) {
            continue;
        }
        struct ibv_sge byte = {(uintptr_t) mca_btl_ib_scratch.base, 1,
                               mca_btl_ib_scratch.region.lkeys[lane->connection->device->index]};
        struct ibv_send_wr read
            = {.wr_id = CONFIRMING_READ,
               .sg_list = &byte,
               .num_sge = 1,
               .opcode = IBV_WR_RDMA_READ,
               .send_flags = IBV_SEND_SIGNALED,
               .wr.rdma = {last->remote + last->length - 1, remote_key(lane->connection, last)}};
        lane->confirming = post(lane, &read);
        lane->confirmed_through = last;
        lane->unconfirmed = NULL;
    }
}

BTL_IB_INLINE void finish(mca_btl_ib_rdma_lane_t *lane, mca_btl_ib_segment_t *segment)
{
    mca_btl_ib_traffic_t *traffic = &lane->connection->port->traffic;
    if (IBV_WR_RDMA_WRITE == segment->opcode) {
        ++traffic->put_messages;
        traffic->put_bytes += segment->length;
    } else if (IBV_WR_RDMA_READ == segment->opcode) {
        ++traffic->get_messages;
        traffic->get_bytes += segment->length;
    } else {
        ++traffic->atomics;
    }
    lane->worked = true;
    lane->load += segment->length + LOAD_PER_SEGMENT;
    ++lane->room;
    TAILQ_REMOVE(&lane->posted, segment, link);
    mca_btl_ib_segment_finish(segment);
}

static void finish_confirmed(mca_btl_ib_rdma_lane_t *lane)
{
    mca_btl_ib_segment_t *next = TAILQ_FIRST(&lane->posted);
    for (bool last = false; !last && NULL != next;) {
        mca_btl_ib_segment_t *segment = next;
        next = TAILQ_NEXT(segment, link);
        last = segment == lane->confirmed_through;
        if (IBV_WR_RDMA_WRITE == segment->opcode) {
            finish(lane, segment);
        }
    }
    lane->confirming = false;
    follow_up(lane);
}

/* The lane that posts on this connection, if any. */
BTL_IB_INLINE mca_btl_ib_rdma_lane_t *lane_using(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_rdma_t *rdma = connection->endpoint->rdma;
    return NULL != rdma && connection == rdma->lanes[connection->lane_index].connection
               ? &rdma->lanes[connection->lane_index]
               : NULL;
}

void mca_btl_ib_on_rdma(mca_btl_ib_connection_t *connection, uint64_t wr_id)
{
    mca_btl_ib_rdma_lane_t *lane = lane_using(connection);
    if (OPAL_UNLIKELY(NULL == lane)) {
        return; /* it has been settled, and the segment taken back */
    }
    if (CONFIRMING_READ == wr_id) {
        finish_confirmed(lane);
    } else {
        finish(lane, (mca_btl_ib_segment_t *) (uintptr_t) (wr_id - BTL_IB_WORK_RDMA));
    }
    if (!TAILQ_EMPTY(&lane->waiting)) {
        post_waiting(lane);
    }
}

void mca_btl_ib_lane_on_ready(const mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_rdma_t *rdma = connection->endpoint->rdma;
    if (NULL == rdma) {
        return;
    }
    bool confirms = has_several_adapters(connection->peer);
    for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
        rdma->lanes[i].confirms |= confirms;
    }
    rdma->refused &= ~(1U << connection->lane_index);
    mca_btl_ib_lanes_resume(connection->endpoint);
}

/* If the message connection fails while it is closing, the other lanes carry on. */
static void unpause(mca_btl_ib_rdma_t *rdma)
{
    for (mca_btl_ib_rdma_lane_t *lane = rdma->lanes; lane < rdma->lanes + BTL_IB_LANE_NOTICE;
         ++lane) {
        if (NULL != lane->connection && BTL_IB_READY == lane->connection->state) {
            lane->usable = true;
            post_waiting(lane);
        }
    }
}

void mca_btl_ib_lane_on_loss(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_rdma_t *rdma = connection->endpoint->rdma;
    if (NULL == rdma) {
        return;
    }
    if (BTL_IB_LANE_MESSAGES == connection->lane_index) {
        rdma->refused = 0;
        unpause(rdma);
    } else if (NULL == rdma->lanes[connection->lane_index].connection) {
        /* Even if it was lost before it was used, so that settling connects again. */
        rdma->lanes[connection->lane_index].connection = connection;
    }
    mca_btl_ib_rdma_lane_t *lane = lane_using(connection);
    if (NULL != lane) {
        lane->usable = false;
        /* Otherwise completions that are queued but not yet polled still count. */
        if (TAILQ_EMPTY(&lane->posted)) {
            mca_btl_ib_lane_settle(connection);
        }
    }
}

void mca_btl_ib_lane_settle(mca_btl_ib_connection_t *connection)
{
    mca_btl_ib_rdma_lane_t *lane = lane_using(connection);
    if (NULL == lane) {
        return;
    }
    mca_btl_ib_peer_t *peer = connection->peer;
    mca_btl_ib_segment_t *segment;
    TAILQ_FOREACH (segment, &lane->posted, link) {
        if (mca_btl_ib_is_atomic(segment) && !peer->gone) {
            mca_btl_ib_fault(peer, connection->port,
                             "cannot tell whether an atomic operation took place at",
                             connection->cause, BTL_IB_CURE_FABRIC);
        }
    }
    take_waiting(lane, &lane->posted);
    add_waiting(lane, &lane->posted);
    lane->connection = NULL;
    lane->usable = false;
    lane->unconfirmed = NULL;
    lane->confirming = false;
    /* An idle lane can wait until it is next needed. */
    mca_btl_ib_endpoint_t *endpoint = connection->endpoint;
    if (!TAILQ_EMPTY(&lane->waiting) && !peer->has_fault && !connection->was_closed
        && BTL_IB_LANE_MESSAGES != connection->lane_index && !endpoint->sender.by_datagram
        && !mca_btl_ib_is_closing(endpoint)) {
        mca_btl_ib_reconnect(&peer->lanes[connection->lane_index], lane->worked);
    }
    lane->worked = false;
    mca_btl_ib_lanes_resume(endpoint);
}

void mca_btl_ib_lanes_refused(mca_btl_ib_endpoint_t *endpoint, unsigned lanes)
{
    mca_btl_ib_rdma_t *rdma = endpoint->rdma;
    if (NULL == rdma) {
        return;
    }
    mca_btl_ib_rdma_lane_t *shared = &rdma->lanes[BTL_IB_LANE_MESSAGES];
    mca_btl_ib_explain("RDMA with rank %u now shares the message connection",
                       endpoint->peer->name.vpid);
    rdma->refused |= lanes;
    for (int i = BTL_IB_LANE_RDMA; i < BTL_IB_LANE_NOTICE; ++i) {
        if (lanes >> i & 1) {
            mca_btl_ib_segment_list_t moved = TAILQ_HEAD_INITIALIZER(moved);
            take_waiting(&rdma->lanes[i], &moved);
            add_waiting(shared, &moved);
        }
    }
    post_waiting(shared);
    mca_btl_ib_lanes_resume(endpoint);
}

bool mca_btl_ib_lanes_are_in_use(const mca_btl_ib_endpoint_t *endpoint)
{
    bool in_use = false;
    for (int i = 0; NULL != endpoint->rdma && i < BTL_IB_LANE_NOTICE; ++i) {
        in_use |= !TAILQ_EMPTY(&endpoint->rdma->lanes[i].posted) || endpoint->peer->lanes[i].wanted;
    }
    return in_use;
}

uint64_t mca_btl_ib_take_rdma_load(mca_btl_ib_endpoint_t *endpoint)
{
    uint64_t load = 0;
    for (int i = 0; NULL != endpoint->rdma && i < BTL_IB_LANE_NOTICE; ++i) {
        load += endpoint->rdma->lanes[i].load;
        endpoint->rdma->lanes[i].load = 0;
    }
    return load;
}

bool mca_btl_ib_rdma_is_busy(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_rdma_t *rdma = endpoint->rdma;
    bool busy = NULL != rdma && !TAILQ_EMPTY(&rdma->asked.segments);
    for (int i = 0; NULL != rdma && i < BTL_IB_LANE_NOTICE; ++i) {
        busy |= !TAILQ_EMPTY(&rdma->lanes[i].waiting) || !TAILQ_EMPTY(&rdma->lanes[i].posted);
    }
    return busy;
}

void mca_btl_ib_rdma_cancel(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_rdma_t *rdma = endpoint->rdma;
    if (NULL != rdma) {
        for (int i = 0; i < BTL_IB_LANE_NOTICE; ++i) {
            take_waiting(&rdma->lanes[i], &rdma->asked.segments);
        }
        mca_btl_ib_segments_cancel(&rdma->asked.segments);
        rdma->asked.bytes = 0;
    }
}

void mca_btl_ib_rdma_free(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_confirm_puts(); /* takes its lanes off that list */
    free(endpoint->rdma);
    endpoint->rdma = NULL;
}
