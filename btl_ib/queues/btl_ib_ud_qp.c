#include "btl_ib/queues/btl_ib_ud_qp.h"

#include "btl_ib/memory/btl_ib_slab.h"
#include "btl_ib/queues/btl_ib_qp.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#define QUIET_TIME (50 * BTL_IB_MS)

enum {
    SEND_SLOTS = 32,
    SIGNAL_EVERY = 8,
    MOST_INLINE = 128,
    SLAB_ORDER = 5,
    STANDBY_SLAB_ORDER = 2,
    FIRST_BUFFERS = 1 << SLAB_ORDER,
    MOST_FIRST_SLABS = 8,
    GRH_SIZE = 40,           /* precedes every datagram, whether it had one or not */
    BUFFER_HEADROOM = 64,    /* so that the datagram itself starts a cache line */
    QKEY = 0x69624d44,       /* the top bit needs privilege */
    QUEUE_BYTES = 160 << 10, /* that the adapter locks for the queues, at most */
    STANDBY_QUEUE_BYTES = 40 << 10,
};

mca_btl_ib_ud_qps_t mca_btl_ib_ud_qps = {.poll_mask = BTL_IB_POLLS_PER_QUIET_UD - 1};
static mca_btl_ib_ud_qps_t *const qps = &mca_btl_ib_ud_qps;

#define FOR_EACH_QP(qp, set)                                                                       \
    for (mca_btl_ib_ud_qp_t * (qp) = qps->at; 0 != (uint64_t) (set) >> ((qp) -qps->at); ++(qp))    \
        if ((set) >> ((qp) -qps->at) & 1)

static mca_btl_ib_device_t *device_of(const mca_btl_ib_ud_qp_t *qp)
{
    return mca_btl_ib_port_of(qp->address)->device;
}

static bool stands_by(const mca_btl_ib_ud_qp_t *qp)
{
    return mca_btl_ib_port_of(qp->address)->stands_by;
}

static int queue_bytes(const mca_btl_ib_ud_qp_t *qp)
{
    return stands_by(qp) ? STANDBY_QUEUE_BYTES : QUEUE_BYTES;
}

static unsigned buffer_count(const mca_btl_ib_ud_qp_t *qp)
{
    return qp->slab_count << qp->slab_order;
}

static size_t slab_size(const mca_btl_ib_ud_qp_t *qp)
{
    return (size_t) (BUFFER_HEADROOM + qp->mtu) << qp->slab_order;
}

static char *buffer_at(const mca_btl_ib_ud_qp_t *qp, unsigned index)
{
    return (char *) qp->slabs[index >> qp->slab_order]->addr
           + (size_t) (index & ~(~0U << qp->slab_order)) * (BUFFER_HEADROOM + qp->mtu)
           + BUFFER_HEADROOM;
}

static int post_receive(mca_btl_ib_ud_qp_t *qp, unsigned index)
{
    struct ibv_sge sge = {(uintptr_t) buffer_at(qp, index) - GRH_SIZE, GRH_SIZE + qp->mtu,
                          qp->slabs[index >> qp->slab_order]->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &sge, .num_sge = 1}, *refused;
    return abs(ibv_post_recv(qp->verbs, &request, &refused));
}

BTL_IB_COLD static void restart(mca_btl_ib_ud_qp_t *qp)
{
    int error = mca_btl_ib_ud_restart(qp->verbs, qp->address, QKEY);
    for (unsigned i = 0; i < buffer_count(qp) && 0 == error; ++i) {
        error = post_receive(qp, i);
    }
    /* Without its slots the queue looks full, so that a send need not test for them. */
    qp->posted = NULL != qp->send_slots ? 0 : SEND_SLOTS;
    qp->completed = 0;
    qp->has_failed = 0 != error;
}

int mca_btl_ib_ud_restart(struct ibv_qp *qp, const mca_btl_ib_local_address_t *address,
                          uint32_t qkey)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
                 {IBV_QPS_RTR, 0},
                 {IBV_QPS_RTS, IBV_QP_SQ_PSN}};
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET,
                               .qkey = qkey,
                               .pkey_index = address->pkey_index,
                               .port_num = mca_btl_ib_port_of(address)->number};
    int error = ibv_modify_qp(qp, &attr, IBV_QP_STATE);
    struct ibv_wc stale;
    while (ibv_poll_cq(qp->send_cq, 1, &stale) > 0 || ibv_poll_cq(qp->recv_cq, 1, &stale) > 0) {
    }
    for (int i = 0; i < 3 && 0 == error; ++i) {
        attr.qp_state = steps[i].state;
        error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask);
    }
    return error;
}

static void count(const mca_btl_ib_ud_qp_t *qp, int change)
{
    device_of(qp)->queue_pairs += change;
    mca_btl_ib_count_queue_bytes((int64_t) change * queue_bytes(qp));
}

static void destroy(mca_btl_ib_ud_qp_t *qp)
{
    if (NULL != qp->verbs) {
        ibv_destroy_qp(qp->verbs);
        count(qp, -1);
    }
    mca_btl_ib_unpin_and_free(qp->send_slots);
    for (unsigned i = 0; i < qp->slab_count; ++i) {
        mca_btl_ib_unpin_and_free(qp->slabs[i]);
    }
    if (NULL != qp->send_cq) {
        ibv_destroy_cq(qp->send_cq);
    }
    if (NULL != qp->receive_cq) {
        ibv_destroy_cq(qp->receive_cq);
    }
    if (NULL != qp->channel) {
        ibv_destroy_comp_channel(qp->channel);
    }
    qps->open &= ~(1U << (qp - qps->at));
    *qp = (mca_btl_ib_ud_qp_t){.verbs = NULL};
}

static void do_without(mca_btl_ib_ud_qp_t *qp, int error)
{
    mca_btl_ib_explain("%s has no datagrams, so each peer needs a connection: %s",
                       mca_btl_ib_port_of(qp->address)->name, strerror(error));
    destroy(qp);
}

static bool create(mca_btl_ib_ud_qp_t *qp)
{
    mca_btl_ib_device_t *device = device_of(qp);
    int most = MIN(device->limits.max_qp_wr, device->limits.max_cqe) >> qp->slab_order;
    qp->most_slabs = MIN(most, BTL_IB_UD_SLABS);
    int depth = (int) qp->most_slabs << qp->slab_order;
    if (NULL == (qp->channel = ibv_create_comp_channel(device->context))
        || NULL == (qp->receive_cq = ibv_create_cq(device->context, depth, NULL, qp->channel, 0))
        || NULL == (qp->send_cq = ibv_create_cq(device->context, SEND_SLOTS, NULL, NULL, 0))) {
        return false;
    }
    (void) fcntl(qp->channel->fd, F_SETFL, O_NONBLOCK);
    const struct ibv_qp_init_attr wanted = {
        .send_cq = qp->send_cq,
        .recv_cq = qp->receive_cq,
        .cap
        = {.max_send_wr = SEND_SLOTS, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD};
    qp->verbs = mca_btl_ib_create_with_inline(device, &wanted, MOST_INLINE, &qp->max_inline);
    return NULL != qp->verbs;
}

/* rdma_cm over IPoIB publishes no LID, and its partition is the interface's. */
static bool carries_datagrams(const mca_btl_ib_address_t *address)
{
    return BTL_IB_ROCE == address->fabric || mca_btl_ib_routed_by_lid(address);
}

/* Under a low limit on locked memory, they may take half of what the first connection leaves. */
void mca_btl_ib_ud_qps_open(uint32_t numbers[BTL_IB_MAX_ADDRESSES])
{
    const mca_btl_ib_fabric_t *fabric = &mca_btl_ib_fabric;
    uint64_t room
        = (mca_btl_ib_pinning_limit() - mca_btl_ib_pinning_needed(mca_btl_ib_active_devices())) / 2;
    for (int i = 0; i < fabric->address_count; ++i) {
        const mca_btl_ib_local_address_t *address = &fabric->addresses[i];
        mca_btl_ib_ud_qp_t *qp = &qps->at[i];
        if (!mca_btl_ib_settings.use_datagrams || !carries_datagrams(&address->wire)) {
            continue;
        }
        /* The port's own MTU, so that no stranger's datagram is too long for a buffer. */
        struct ibv_port_attr port = {.active_mtu = IBV_MTU_4096};
        const mca_btl_ib_port_t *ours = mca_btl_ib_port_of(address);
        (void) ibv_query_port(ours->device->context, ours->number, &port);
        *qp = (mca_btl_ib_ud_qp_t){.address = address,
                                   .mtu = 128U << MAX(port.active_mtu, address->wire.mtu),
                                   .slab_order = ours->stands_by ? STANDBY_SLAB_ORDER : SLAB_ORDER};
        uint64_t bytes = queue_bytes(qp) + 2 * slab_size(qp);
        if (bytes > room || !create(qp)) {
            do_without(qp, bytes > room ? ENOMEM : errno);
            continue;
        }
        room -= bytes;
        count(qp, 1);
        qps->open |= 1U << i;
        numbers[i] = qp->verbs->qp_num;
    }
}

static bool add_slab(mca_btl_ib_ud_qp_t *qp, mca_btl_ib_cause_t *cause)
{
    if (qp->slab_count > 0
        && (qp->slab_count == qp->most_slabs || !mca_btl_ib_may_pin(4 * slab_size(qp)))) {
        return false;
    }
    struct ibv_mr *slab
        = mca_btl_ib_pin_new(device_of(qp), slab_size(qp), IBV_ACCESS_LOCAL_WRITE, cause);
    if (NULL != slab) {
        qp->slabs[qp->slab_count++] = slab;
    }
    return NULL != slab;
}

/* Doubles the receives, but leaves most of a limited locked memory to the program's messages. */
BTL_IB_COLD static void grow(mca_btl_ib_ud_qp_t *qp)
{
    mca_btl_ib_cause_t ignored;
    unsigned first = qp->slab_count;
    uint64_t most = mca_btl_ib_pinning_limit() / 8 / slab_size(qp);
    while (qp->slab_count < MIN(2 * first, most) && add_slab(qp, &ignored)) {
    }
    for (unsigned i = first << qp->slab_order; i < buffer_count(qp); ++i) {
        (void) post_receive(qp, i); /* the queue pair has failed, which a completion will tell */
    }
}

static bool pin_send_slots(mca_btl_ib_ud_qp_t *qp, mca_btl_ib_cause_t *cause)
{
    qp->send_slots = mca_btl_ib_pin_new(device_of(qp), (size_t) SEND_SLOTS * qp->mtu, 0, cause);
    return NULL != qp->send_slots;
}

static void arm(mca_btl_ib_ud_qp_t *qp)
{
    if (!qp->is_armed) {
        qp->is_armed = true;
        (void) ibv_req_notify_cq(qp->receive_cq, false);
    }
}

void mca_btl_ib_ud_qps_start(unsigned expected_peers)
{
    FOR_EACH_QP (qp, qps->open) {
        mca_btl_ib_cause_t cause = {NULL, EIO};
        if ((stands_by(qp) || pin_send_slots(qp, &cause)) && add_slab(qp, &cause)) {
            arm(qp); /* before a datagram can come, since nothing else may poll for it */
            restart(qp);
        }
        if (0 == qp->slab_count || qp->has_failed) {
            do_without(qp, cause.error);
        } else if (!stands_by(qp)) {
            qps->in_use |= 1U << (qp - qps->at);
        }
    }
    /* Most peers use the first address, and in a first all-to-all they all do so at once. */
    for (unsigned slabs = 1; NULL != qps->at[0].verbs && slabs < MOST_FIRST_SLABS
                             && slabs * FIRST_BUFFERS < 2 * expected_peers;
         slabs *= 2) {
        grow(&qps->at[0]);
    }
    qps->running = qps->open;
}

void mca_btl_ib_ud_qps_close(void)
{
    FOR_EACH_QP (qp, qps->open) {
        destroy(qp);
    }
    qps->running = qps->in_use = qps->busy = 0;
    qps->poll_mask = BTL_IB_POLLS_PER_QUIET_UD - 1;
}

void mca_btl_ib_ud_qps_restart(int address)
{
    if (qps->running >> address & 1) {
        restart(&qps->at[address]);
    }
}

void mca_btl_ib_ud_qps_stop(int address)
{
    qps->at[address].has_failed = true;
    qps->running &= ~(1U << address);
    qps->in_use &= qps->running;
    qps->busy &= qps->running;
}

BTL_IB_INLINE void note_use(mca_btl_ib_ud_qp_t *qp)
{
    if (OPAL_UNLIKELY(!qp->was_used)) {
        qp->was_used = true;
        qps->busy |= qps->running & 1U << (qp - qps->at);
        qps->in_use |= qps->busy;
        qps->poll_mask = 0;
    }
}

BTL_IB_COLD static void start_sending(mca_btl_ib_ud_qp_t *qp)
{
    mca_btl_ib_cause_t ignored;
    if (pin_send_slots(qp, &ignored)) {
        qp->posted = 0;
        for (int i = STANDBY_SLAB_ORDER; i < SLAB_ORDER && buffer_count(qp) < FIRST_BUFFERS; ++i) {
            grow(qp);
        }
    }
}

/* A send needs nothing of its peer to complete, so the queue is polled only for room. */
static void collect_sends(mca_btl_ib_ud_qp_t *qp)
{
    struct ibv_wc completions[SEND_SLOTS / SIGNAL_EVERY];
    int count = ibv_poll_cq(qp->send_cq, SEND_SLOTS / SIGNAL_EVERY, completions);
    for (int i = 0; i < count; ++i) {
        if (OPAL_UNLIKELY(IBV_WC_SUCCESS != completions[i].status)) {
            restart(qp);
            return;
        }
        qp->completed = completions[i].wr_id;
    }
}

static char *next_slot(const mca_btl_ib_ud_qp_t *qp)
{
    return (char *) qp->send_slots->addr + (size_t) (qp->posted % SEND_SLOTS) * qp->mtu;
}

void *mca_btl_ib_ud_reserve(mca_btl_ib_ud_qp_t *qp)
{
    if (OPAL_UNLIKELY(qp->posted - qp->completed == SEND_SLOTS) && !qp->has_failed) {
        (NULL != qp->send_slots ? collect_sends : start_sending)(qp);
    }
    return qp->posted - qp->completed < SEND_SLOTS && !qp->has_failed ? next_slot(qp) : NULL;
}

void mca_btl_ib_ud_post(mca_btl_ib_ud_qp_t *qp, struct ibv_ah *handle, uint32_t remote_number,
                        uint32_t size, bool solicited)
{
    struct ibv_sge sge = {(uintptr_t) next_slot(qp), size, qp->send_slots->lkey};
    struct ibv_send_wr request, *refused;
    request.wr_id = ++qp->posted;
    request.next = NULL;
    request.sg_list = &sge;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = (0 == qp->posted % SIGNAL_EVERY ? IBV_SEND_SIGNALED : 0)
                         | (size <= qp->max_inline ? IBV_SEND_INLINE : 0)
                         | (solicited ? IBV_SEND_SOLICITED : 0);
    request.wr.ud.ah = handle;
    request.wr.ud.remote_qpn = remote_number;
    request.wr.ud.remote_qkey = QKEY;
    note_use(qp);
    if (OPAL_UNLIKELY(0 != ibv_post_send(qp->verbs, &request, &refused))) {
        restart(qp);
    } else if (OPAL_UNLIKELY(solicited)) {
        collect_sends(qp); /* a failed send stops the queue, and may be why a peer is silent */
    }
}

bool mca_btl_ib_ud_receive(mca_btl_ib_ud_qp_t *qp, char to[BTL_IB_LONGEST_DATAGRAM], uint32_t *size,
                           uint32_t *remote_number)
{
    struct ibv_wc completion;
    int count = ibv_poll_cq(qp->receive_cq, 1, &completion);
    if (count <= 0) {
        qp->has_failed |= count < 0;
        qp->burst = 0;
        return false;
    }
    if (OPAL_UNLIKELY(IBV_WC_SUCCESS != completion.status)) {
        restart(qp);
        return false;
    }
    *size = MIN(completion.byte_len - GRH_SIZE, qp->mtu);
    *remote_number = completion.src_qp;
    mca_btl_ib_copy(to, buffer_at(qp, completion.wr_id), *size);
    (void) post_receive(qp, completion.wr_id);
    note_use(qp);
    /* So many in one burst that the queue has been empty, or nearly. */
    if (OPAL_UNLIKELY(++qp->burst >= (3 * qp->slab_count) << (qp->slab_order - 2))) {
        qp->burst = 0;
        grow(qp);
    }
    return true;
}

void mca_btl_ib_ud_take_events(mca_btl_ib_ud_qp_t *qp)
{
    struct ibv_cq *cq;
    void *context;
    while (0 == ibv_get_cq_event(qp->channel, &cq, &context)) {
        ibv_ack_cq_events(cq, 1);
        qp->is_armed = false;
        (void) ibv_req_notify_cq(cq, true);
    }
    note_use(qp);
}

void mca_btl_ib_ud_qps_arm(void)
{
    FOR_EACH_QP (qp, qps->running) {
        arm(qp);
    }
}

bool mca_btl_ib_ud_qps_await_arming(void)
{
    bool awaits = false;
    FOR_EACH_QP (qp, qps->busy) {
        awaits |= !qp->is_armed;
    }
    return awaits;
}

bool mca_btl_ib_ud_qps_run_timer(void)
{
    unsigned busy = qps->busy;
    FOR_EACH_QP (qp, busy) {
        if (qp->was_used) {
            qp->was_used = false;
            qp->used_at = mca_btl_ib_now();
        } else if (mca_btl_ib_now() - qp->used_at > QUIET_TIME) {
            qps->busy &= ~(1U << (qp - qps->at));
            arm(qp);
        }
    }
    qps->poll_mask = 0 != qps->busy ? 0 : BTL_IB_POLLS_PER_QUIET_UD - 1;
    return busy != qps->busy;
}
