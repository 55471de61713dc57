#include "btl_ib/queues/btl_ib_qp.h"

#include "btl_ib/memory/btl_ib_slab.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum {
    MESSAGE_DEPTH = 64,
    ORIGIN_DEPTH = 128,
    MESSAGE_INLINE = 256,
    ORIGIN_INLINE = 64,
    /* The first few peers get a full slab of their own receives, and the rest half of one. */
    FAVOURED_QUEUE_PAIRS = 16,
    /* When memory is short they get fewer, so that there is still room to send. */
    FEWEST_RECEIVES = 4,
    SEND_BUFFER_ROOM = 256 << 10,
    /* What mlx5 locks for each place in a send queue. No verb tells, and others need less. */
    SEND_ENTRY_BYTES = 512,
    /* No adapter has room for so much in a work request. */
    ABSURD_INLINE = 32 << 10,
    /* 0.96 ms. Each retry sends all packets in flight again, for as long as a peer is stopped. */
    RNR_TIMER = 13,
    RNR_FOREVER = 7,
    HOP_LIMIT = 255,
};

static int access_for(const mca_btl_ib_device_t *device)
{
    return IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
           | (mca_btl_ib_has_atomics(device) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static int64_t queue_bytes(uint32_t send_depth)
{
    return (int64_t) send_depth * SEND_ENTRY_BYTES + 4096;
}

bool mca_btl_ib_qp_is_affordable(const mca_btl_ib_device_t *device)
{
    return mca_btl_ib_may_add_queue_pair(device)
           && (UINT64_MAX == mca_btl_ib_pinning_limit()
               || mca_btl_ib_find_room_for_buffers(queue_bytes(ORIGIN_DEPTH)));
}

/* MANA grants any inline size, and then ignores the flag and looks for a key. Returns false if a
 * shortage has kept the device from answering. */
static bool check_inline(mca_btl_ib_device_t *device, const struct ibv_qp_init_attr *wanted)
{
    struct ibv_qp_init_attr attr = *wanted;
    attr.cap.max_send_wr = 1;
    attr.cap.max_inline_data = ABSURD_INLINE;
    errno = 0;
    struct ibv_qp *qp = ibv_create_qp(device->pd, &attr);
    if (NULL == qp && (ENOMEM == errno || EAGAIN == errno)) {
        return false;
    }
    bool ignored = NULL != qp && attr.cap.max_inline_data >= ABSURD_INLINE;
    device->inline_ceiling = ignored ? 1 : ABSURD_INLINE;
    if (NULL != qp) {
        ibv_destroy_qp(qp);
    }
    return true;
}

/* No attribute gives the inline limit, so ask for less until the device agrees. */
struct ibv_qp *mca_btl_ib_create_with_inline(mca_btl_ib_device_t *device,
                                             const struct ibv_qp_init_attr *wanted, uint32_t most,
                                             uint32_t *granted)
{
    static const uint32_t sizes[] = {256, 216, 128, 96, 80, 64, 48, 32, 0};
    uint32_t known_ceiling = device->inline_ceiling;
    if (most > 0 && device->inline_ceiling > ABSURD_INLINE && !check_inline(device, wanted)) {
        most = 0;
    }
    /* A refusal was about the size only if a smaller one is granted. */
    uint32_t ceiling = device->inline_ceiling;
    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); ++i) {
        if (sizes[i] > most || sizes[i] >= device->inline_ceiling) {
            continue;
        }
        struct ibv_qp_init_attr attr = *wanted;
        attr.cap.max_inline_data = sizes[i];
        struct ibv_qp *qp = ibv_create_qp(device->pd, &attr);
        if (NULL != qp) {
            *granted = attr.cap.max_inline_data;
            device->inline_ceiling = ceiling;
            return qp;
        }
        if (EINVAL == errno && sizes[i] > 0) {
            ceiling = sizes[i];
        }
    }
    /* A device may refuse this type of queue pair altogether, as MANA does UD. */
    device->inline_ceiling = known_ceiling;
    return NULL;
}

static void choose_depths(mca_btl_ib_qp_t *qp, mca_btl_ib_device_t *device,
                          mca_btl_ib_qp_role_t role, bool may_share_receives)
{
    /* Limit each queue to a quarter of max_cqe, since the SRQ may take half of a CQ. */
    uint32_t most = MIN(device->limits.max_qp_wr, device->limits.max_cqe / 4);
    if (BTL_IB_QP_MESSAGES != role) {
        qp->send_depth = BTL_IB_QP_ORIGIN == role ? MIN(ORIGIN_DEPTH, most) : 1;
        return;
    }
    qp->send_depth = MIN(MESSAGE_DEPTH, most);
    if (may_share_receives && NULL == device->shared) {
        device->shared = mca_btl_ib_receives_create_shared(device);
    }
    qp->receives = may_share_receives ? device->shared : NULL;
    if (NULL == qp->receives) {
        bool favoured = mca_btl_ib_fabric.totals.queue_pairs < FAVOURED_QUEUE_PAIRS;
        qp->own_receives = MIN(favoured ? BTL_IB_SLAB_BUFFERS : BTL_IB_SLAB_BUFFERS / 2, most);
        while (qp->own_receives / 2 >= FEWEST_RECEIVES
               && !mca_btl_ib_find_room_for_buffers((qp->own_receives - FEWEST_RECEIVES)
                                                        * mca_btl_ib_settings.buffer_size
                                                    + SEND_BUFFER_ROOM)) {
            qp->own_receives /= 2;
        }
    }
}

static int initialise(mca_btl_ib_qp_t *qp, mca_btl_ib_cause_t *cause)
{
    const mca_btl_ib_port_t *port = mca_btl_ib_port_of(qp->address);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = qp->address->pkey_index,
                               .port_num = port->number,
                               .qp_access_flags = access_for(port->device)};
    int error = ibv_modify_qp(qp->verbs, &attr,
                              IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS
                                  | (port->device->iwarp ? 0 : IBV_QP_PKEY_INDEX));
    if (0 != error) {
        return mca_btl_ib_failed(cause, "ibv_modify_qp to INIT", error);
    }
    if (qp->own_receives > 0) {
        qp->receives = mca_btl_ib_receives_create(port->device, qp->verbs, qp->own_receives, cause);
        return NULL != qp->receives ? 0 : -1;
    }
    return 0;
}

static void count(const mca_btl_ib_qp_t *qp, int change)
{
    mca_btl_ib_fabric.totals.queue_pairs += mca_btl_ib_qp_is_in_budget(qp) ? change : 0;
    mca_btl_ib_port_of(qp->address)->device->queue_pairs += change;
    mca_btl_ib_count_queue_bytes(change * queue_bytes(qp->send_depth));
    if (BTL_IB_QP_MESSAGES == qp->role) {
        mca_btl_ib_count_message_connections(change);
    }
}

/* With a CQ of its own, since progress would go on polling a shared one of a device that stands by.
 */
static int create_for_notice(mca_btl_ib_qp_t *qp, mca_btl_ib_device_t *device, void *owner,
                             mca_btl_ib_cause_t *cause)
{
    struct ibv_cq *cq = ibv_create_cq(device->context, 2, NULL, NULL, 0);
    if (NULL == cq) {
        return mca_btl_ib_failed(cause, "ibv_create_cq", errno);
    }
    struct ibv_qp_init_attr wanted = {
        .qp_context = owner,
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    if (NULL == (qp->verbs = ibv_create_qp(device->pd, &wanted))) {
        mca_btl_ib_failed(cause, "ibv_create_qp", errno);
        ibv_destroy_cq(cq);
        return -1;
    }
    count(qp, 1);
    if (0 != initialise(qp, cause)) {
        mca_btl_ib_qp_destroy(qp);
        return -1;
    }
    return 0;
}

int mca_btl_ib_qp_create(mca_btl_ib_qp_t *qp, const mca_btl_ib_local_address_t *address,
                         mca_btl_ib_qp_role_t role, bool may_share_receives, void *owner,
                         mca_btl_ib_cause_t *cause)
{
    static const uint32_t inline_for[] = {MESSAGE_INLINE, ORIGIN_INLINE, 0};
    mca_btl_ib_device_t *device = mca_btl_ib_port_of(address)->device;
    *qp = (mca_btl_ib_qp_t){.address = address, .role = role};
    if (BTL_IB_QP_NOTICE == role) {
        return create_for_notice(qp, device, owner, cause);
    }
    choose_depths(qp, device, role, may_share_receives);
    /* A flush reports unsignalled requests too, so the whole send depth counts. */
    qp->cq = mca_btl_ib_cq_reserve(device, (int) (qp->send_depth + qp->own_receives), cause);
    if (NULL == qp->cq) {
        return -1;
    }
    struct ibv_srq *srq = NULL != qp->receives ? qp->receives->srq : NULL;
    const struct ibv_qp_init_attr wanted = {
        .qp_context = owner,
        .send_cq = qp->cq->verbs,
        .recv_cq = qp->cq->verbs,
        .srq = srq,
        /* Some drivers refuse an empty receive queue. */
        .cap = {.max_send_wr = qp->send_depth,
                .max_recv_wr = NULL != srq ? 0 : MAX(qp->own_receives, 1),
                .max_send_sge = 1,
                .max_recv_sge = NULL != srq ? 0 : 1},
        .qp_type = IBV_QPT_RC,
    };
    do {
        qp->verbs
            = mca_btl_ib_create_with_inline(device, &wanted, inline_for[role], &qp->max_inline);
    } while (NULL == qp->verbs
             && mca_btl_ib_make_room(BTL_IB_QUEUE_PAIRS, device, queue_bytes(qp->send_depth)));
    if (NULL == qp->verbs) {
        mca_btl_ib_failed(cause, "ibv_create_qp", errno);
        goto err_destroy;
    }
    count(qp, 1);
    if (0 != initialise(qp, cause)) {
        goto err_destroy;
    }
    return 0;

err_destroy:
    mca_btl_ib_qp_destroy(qp);
    return -1;
}

int mca_btl_ib_qp_connect(mca_btl_ib_qp_t *qp, const mca_btl_ib_qp_terms_t *terms,
                          mca_btl_ib_cause_t *cause)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = terms->route,
        .pkey_index = terms->pkey_index,
        .path_mtu = terms->mtu,
        .dest_qp_num = terms->remote_number,
        .rq_psn = terms->remote_psn,
        .max_dest_rd_atomic = terms->read_depth,
        .min_rnr_timer = RNR_TIMER,
        .sq_psn = terms->local_psn,
        .timeout = mca_btl_ib_settings.timeout,
        .retry_cnt = mca_btl_ib_settings.retry_count,
        /* With exact credits a missing buffer is our own fault, and should not be hidden. */
        .rnr_retry = terms->remote_shares_receives ? RNR_FOREVER : 0,
        .max_rd_atomic = terms->read_depth,
    };
    int error = ibv_modify_qp(
        qp->verbs, &attr,
        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER
            | (terms->pkey_index != qp->address->pkey_index ? IBV_QP_PKEY_INDEX : 0));
    if (0 != error) {
        return mca_btl_ib_failed(cause, "ibv_modify_qp to RTR", error);
    }
    attr.qp_state = IBV_QPS_RTS;
    error = ibv_modify_qp(qp->verbs, &attr,
                          IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT
                              | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "ibv_modify_qp to RTS", error);
}

void mca_btl_ib_qp_halt(mca_btl_ib_qp_t *qp)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
    if (NULL != qp->verbs) {
        /* Refused only by a queue pair or a device that has stopped already. */
        (void) ibv_modify_qp(qp->verbs, &attr, IBV_QP_STATE);
    }
}

void mca_btl_ib_qp_destroy(mca_btl_ib_qp_t *qp)
{
    if (NULL != qp->verbs) {
        struct ibv_cq *cq = qp->verbs->send_cq;
        ibv_destroy_qp(qp->verbs);
        count(qp, -1);
        if (BTL_IB_QP_NOTICE == qp->role) {
            ibv_destroy_cq(cq);
        }
    }
    if (qp->own_receives > 0) {
        mca_btl_ib_receives_destroy(qp->receives);
    }
    if (NULL != qp->cq) {
        mca_btl_ib_cq_release(qp->cq, (int) (qp->send_depth + qp->own_receives));
    }
    *qp = (mca_btl_ib_qp_t){.address = qp->address};
}

bool mca_btl_ib_qp_places_in_order(const mca_btl_ib_qp_t *qp)
{
#if BTL_IB_HAVE_DATA_IN_ORDER
    /* The promise does not cover memory with relaxed ordering. */
    return !mca_btl_ib_port_of(qp->address)->device->relaxed_only
           && 1 == ibv_query_qp_data_in_order(qp->verbs, IBV_WR_RDMA_WRITE, 0);
#else
    (void) qp;
    return false;
#endif
}

void mca_btl_ib_route_override(struct ibv_ah_attr *route)
{
    if (BTL_IB_AUTO != mca_btl_ib_settings.service_level) {
        route->sl = mca_btl_ib_settings.service_level;
    }
    if (BTL_IB_AUTO != mca_btl_ib_settings.traffic_class) {
        route->grh.traffic_class = mca_btl_ib_settings.traffic_class;
    }
}

struct ibv_ah_attr mca_btl_ib_route(const mca_btl_ib_local_address_t *local,
                                    const mca_btl_ib_address_t *remote)
{
    struct ibv_ah_attr route = {.dlid = remote->lid, .port_num = mca_btl_ib_port_of(local)->number};
    if (BTL_IB_ROCE == remote->fabric
        || ((local->wire.flags | remote->flags) & BTL_IB_ADDRESS_NEEDS_GRH)) {
        route.is_global = 1;
        route.grh.sgid_index = local->gid_index;
        route.grh.hop_limit = HOP_LIMIT;
        memcpy(route.grh.dgid.raw, remote->gid, 16);
    }
    mca_btl_ib_route_override(&route);
    return route;
}
