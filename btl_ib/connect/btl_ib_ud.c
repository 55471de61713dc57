/* The handshake in unreliable datagrams, which needs no IP address. A datagram that cannot be sent
 * just now is as good as lost, and the initiator will repeat its request. */
#include "btl_ib/connect/btl_ib_accept.h"
#include "btl_ib/connect/btl_ib_async.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLOTS = 64, /* each for sending and for receiving; wr_id is the slot's index */
    STANDBY_SLOTS = 16,
    SLOT_SIZE = 256,
    QUEUE_BYTES = 32 << 10, /* that the adapter locks for the queues, at most */
    GRH_SIZE = 40,          /* precedes every datagram, whether it had one or not */
    QKEY = 0x69624d50,      /* the top bit needs privilege */
};

typedef struct {
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *slots;
    int slot_count;
    struct ibv_ah *routes[SLOTS]; /* of the sends in flight, which need them until they complete */
} ud_t;

static char *slot_at(const ud_t *ud, uint64_t index)
{
    return (char *) ud->slots->addr + index * SLOT_SIZE;
}

static int post_receive(ud_t *ud, uint64_t index)
{
    struct ibv_sge sge = {(uintptr_t) slot_at(ud, index), SLOT_SIZE, ud->slots->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;
    return abs(ibv_post_recv(ud->qp, &request, &refused));
}

static void forget_route(ud_t *ud, uint64_t index)
{
    if (NULL != ud->routes[index]) {
        ibv_destroy_ah(ud->routes[index]);
        ud->routes[index] = NULL;
    }
}

static int restart(mca_btl_ib_listener_t *listener)
{
    ud_t *ud = listener->state;
    int error = mca_btl_ib_ud_restart(ud->qp, listener->address, QKEY);
    error = 0 == error ? ibv_req_notify_cq(ud->cq, 0) : error;
    for (int i = 0; i < ud->slot_count && 0 == error; ++i) {
        forget_route(ud, i);
        error = post_receive(ud, ud->slot_count + i);
    }
    return error;
}

static void ud_restart(mca_btl_ib_listener_t *listener)
{
    const ud_t *ud = listener->state;
    if (NULL != ud->slots && 0 != restart(listener)) {
        mca_btl_ib_lose_device(mca_btl_ib_port_of(listener->address)->device,
                               "its UD queue pair cannot be restarted");
    }
}

static void count(const mca_btl_ib_listener_t *listener, int change)
{
    mca_btl_ib_port_of(listener->address)->device->queue_pairs += change;
    mca_btl_ib_count_queue_bytes(change * QUEUE_BYTES);
}

static int ud_open(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_device_t *device = mca_btl_ib_port_of(listener->address)->device;
    ud_t *ud = listener->state = calloc(1, sizeof(*ud));
    if (NULL == ud || NULL == (ud->channel = ibv_create_comp_channel(device->context))) {
        return mca_btl_ib_failed(cause, "ibv_create_comp_channel", errno);
    }
    ud->slot_count = mca_btl_ib_port_of(listener->address)->stands_by ? STANDBY_SLOTS : SLOTS;
    listener->fd = ud->channel->fd;
    (void) fcntl(listener->fd, F_SETFL, O_NONBLOCK);
    ud->cq = ibv_create_cq(device->context, 2 * ud->slot_count, NULL, ud->channel, 0);
    if (NULL == ud->cq) {
        return mca_btl_ib_failed(cause, "ibv_create_cq", errno);
    }
    struct ibv_qp_init_attr wanted = {
        .send_cq = ud->cq,
        .recv_cq = ud->cq,
        .cap = {.max_send_wr = ud->slot_count,
                .max_recv_wr = ud->slot_count,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD,
    };
    ud->qp = ibv_create_qp(device->pd, &wanted);
    if (NULL == ud->qp) {
        return mca_btl_ib_failed(cause, "ibv_create_qp", errno);
    }
    count(listener, 1);
    listener->address->wire.listener = ud->qp->qp_num;
    return 0;
}

static int ud_start(mca_btl_ib_listener_t *listener, mca_btl_ib_cause_t *cause)
{
    ud_t *ud = listener->state;
    ud->slots = mca_btl_ib_pin_new(mca_btl_ib_port_of(listener->address)->device,
                                   (size_t) 2 * ud->slot_count * SLOT_SIZE, IBV_ACCESS_LOCAL_WRITE,
                                   cause);
    if (NULL == ud->slots) {
        return -1;
    }
    int error = restart(listener);
    return 0 == error ? 0 : mca_btl_ib_failed(cause, "starting the UD queue pair", error);
}

static void ud_close(mca_btl_ib_listener_t *listener)
{
    ud_t *ud = listener->state;
    if (NULL == ud) {
        return;
    }
    if (NULL != ud->qp) {
        ibv_destroy_qp(ud->qp);
        count(listener, -1);
    }
    for (int i = 0; i < SLOTS; ++i) {
        forget_route(ud, i);
    }
    mca_btl_ib_unpin_and_free(ud->slots);
    if (NULL != ud->cq) {
        ibv_destroy_cq(ud->cq);
    }
    if (NULL != ud->channel) {
        ibv_destroy_comp_channel(ud->channel);
    }
    free(ud);
}

static int send_datagram(mca_btl_ib_listener_t *listener, const mca_btl_ib_address_t *to,
                         const mca_btl_ib_handshake_t *handshake, mca_btl_ib_cause_t *cause)
{
    ud_t *ud = listener->state;
    int index = NULL != ud->slots ? 0 : ud->slot_count;
    while (index < ud->slot_count && NULL != ud->routes[index]) {
        ++index;
    }
    if (ud->slot_count == index) {
        return 0;
    }
    struct ibv_ah_attr route = mca_btl_ib_route(listener->address, to);
    ud->routes[index] = ibv_create_ah(ud->qp->pd, &route);
    if (NULL == ud->routes[index]) {
        return mca_btl_ib_failed(cause, "ibv_create_ah", errno);
    }
    const mca_btl_ib_datagram_t datagram = {*handshake, listener->address->wire};
    memcpy(slot_at(ud, index), &datagram, sizeof(datagram));
    struct ibv_sge sge = {(uintptr_t) slot_at(ud, index), sizeof(datagram), ud->slots->lkey};
    struct ibv_send_wr request = {.wr_id = index,
                                  .sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.ud = {ud->routes[index], to->listener, QKEY}};
    struct ibv_send_wr *refused;
    if (0 != ibv_post_send(ud->qp, &request, &refused)) {
        forget_route(ud, index); /* the queue pair has failed, and ud_poll will see that */
    }
    return 0;
}

static void on_datagram(mca_btl_ib_listener_t *listener, const struct ibv_wc *completion)
{
    ud_t *ud = listener->state;
    mca_btl_ib_datagram_t datagram;
    bool sound = mca_btl_ib_datagram_read(slot_at(ud, completion->wr_id) + GRH_SIZE,
                                          completion->byte_len - GRH_SIZE, &datagram);
    (void) post_receive(ud, completion->wr_id);
    if (!sound) {
        mca_btl_ib_explain("turned away a datagram that is no handshake");
    } else if (BTL_IB_REQUEST == datagram.handshake.kind) {
        mca_btl_ib_on_request(&(mca_btl_ib_request_t){
            .listener = listener, .handshake = datagram.handshake, .sender = &datagram.sender});
    } else {
        mca_btl_ib_connection_t *connection = mca_btl_ib_awaiting(&datagram.handshake);
        if (NULL != connection) {
            mca_btl_ib_on_reply(connection, &datagram.handshake);
        }
    }
}

static void ud_poll(mca_btl_ib_listener_t *listener)
{
    ud_t *ud = listener->state;
    struct ibv_cq *cq;
    void *context;
    while (0 == ibv_get_cq_event(ud->channel, &cq, &context)) {
        ibv_ack_cq_events(cq, 1);
    }
    /* Before polling, or a completion could slip in between and wake nobody. */
    (void) ibv_req_notify_cq(ud->cq, 0);
    struct ibv_wc completion;
    while (ibv_poll_cq(ud->cq, 1, &completion) > 0) {
        if (IBV_WC_SUCCESS != completion.status) {
            /* Even a stranger's oversized datagram can stop the queue pair. */
            ud_restart(listener);
        } else if (completion.wr_id < (uint64_t) ud->slot_count) {
            forget_route(ud, completion.wr_id);
        } else {
            on_datagram(listener, &completion);
        }
    }
}

static int ud_request(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t *cause)
{
    const mca_btl_ib_address_t theirs
        = mca_btl_ib_address_of(connection->peer, connection->path.remote);
    return send_datagram(mca_btl_ib_listener_of(connection), &theirs, &connection->sent, cause);
}

static int ud_connect_qp(mca_btl_ib_connection_t *connection, const mca_btl_ib_handshake_t *heard,
                         mca_btl_ib_request_t *incoming, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_qp_terms_t terms = mca_btl_ib_connection_terms(connection, heard);
    terms.route = mca_btl_ib_route(
        connection->qp.address, NULL != incoming
                                    ? incoming->sender
                                    : &connection->peer->host->addresses[connection->path.remote]);
    return mca_btl_ib_qp_connect(&connection->qp, &terms, cause);
}

static int ud_reply(mca_btl_ib_request_t *incoming, mca_btl_ib_connection_t *connection,
                    const mca_btl_ib_handshake_t *reply, mca_btl_ib_cause_t *cause)
{
    (void) connection;
    return send_datagram(incoming->listener, incoming->sender, reply, cause);
}

const mca_btl_ib_method_t mca_btl_ib_method_ud = {
    .lossy = true,
    .open = ud_open,
    .start = ud_start,
    .close = ud_close,
    .restart = ud_restart,
    .poll = ud_poll,
    .request = ud_request,
    .connect_qp = ud_connect_qp,
    .reply = ud_reply,
};
