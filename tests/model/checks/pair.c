#include "pair.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

struct end a, b;
bool wrong;

static struct rdma_event_channel *cm_events;

void caught(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("caught: ");
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    exit(1);
}

void succeeds(int error, const char *call)
{
    if (0 != error) {
        caught("%s: %s", call, strerror(-1 == error ? errno : abs(error)));
    }
}

void *exists(void *object, const char *call)
{
    if (NULL == object) {
        caught("%s: %s", call, strerror(errno));
    }
    return object;
}

static const struct end *other(const struct end *end)
{
    return &a == end ? &b : &a;
}

static void create_end(struct end *end, struct ibv_device *device, enum ibv_qp_type type)
{
    end->context = exists(ibv_open_device(device), "ibv_open_device");
    end->pd = exists(ibv_alloc_pd(end->context), "ibv_alloc_pd");
    end->channel = exists(ibv_create_comp_channel(end->context), "ibv_create_comp_channel");
    end->cq
        = exists(ibv_create_cq(end->context, 2 * DEPTH, NULL, end->channel, 0), "ibv_create_cq");
    end->memory
        = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    end->mr = exists(ibv_reg_mr(end->pd, end->memory, MEMORY_SIZE, ALL_ACCESS), "ibv_reg_mr");
    struct ibv_qp_init_attr wanted
        = {.send_cq = end->cq, .recv_cq = end->cq, .cap = end->cap, .qp_type = type};
    wanted.cap.max_send_wr = wanted.cap.max_recv_wr = DEPTH;
    end->qp = exists(ibv_create_qp(end->pd, &wanted), "ibv_create_qp");
    end->attr.port_num = 1;
    end->attr.qkey = QKEY;
    end->attr.qp_access_flags = ALL_ACCESS;
    move_to(end, IBV_QPS_INIT);
}

/* The last GID of a table is the best in every profile. */
static int last_gid(const struct end *end, const struct ibv_port_attr *port, union ibv_gid *gid)
{
    struct ibv_gid_entry entry = {0};
    int index = port->gid_tbl_len - 1;
    while (index > 0 && 0 != ibv_query_gid_ex(end->context, 1, index, &entry, 0)) {
        --index;
    }
    succeeds(ibv_query_gid(end->context, 1, index, gid), "ibv_query_gid");
    return index;
}

static void aim(struct end *end, const struct end *peer)
{
    struct ibv_port_attr here;
    struct ibv_port_attr there;
    succeeds(ibv_query_port(end->context, 1, &here), "ibv_query_port");
    succeeds(ibv_query_port(peer->context, 1, &there), "ibv_query_port");
    struct ibv_qp_attr *attr = &end->attr;
    attr->ah_attr = (struct ibv_ah_attr){.dlid = there.lid,
                                         .is_global = IBV_LINK_LAYER_ETHERNET == here.link_layer,
                                         .port_num = 1,
                                         .grh.hop_limit = 64};
    attr->ah_attr.grh.sgid_index = last_gid(end, &here, &attr->ah_attr.grh.dgid);
    last_gid(peer, &there, &attr->ah_attr.grh.dgid);
    attr->dest_qp_num = peer->qp->qp_num;
    attr->path_mtu = IBV_MTU_1024;
    attr->max_rd_atomic = attr->max_dest_rd_atomic = 4;
    attr->min_rnr_timer = 12;
    attr->timeout = 14;
    attr->retry_cnt = attr->rnr_retry = 7;
}

void create_pair(enum ibv_qp_type type)
{
    int count;
    struct ibv_device **devices = exists(ibv_get_device_list(&count), "ibv_get_device_list");
    create_end(&a, devices[0], type);
    create_end(&b, devices[count - 1], type);
    ibv_free_device_list(devices);
    aim(&a, &b);
    aim(&b, &a);
}

void move_to(struct end *end, enum ibv_qp_state state)
{
    static const int masks[2][IBV_QPS_ERR + 1]
        = {{[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
            [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
                            | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
            [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY
                            | IBV_QP_MAX_QP_RD_ATOMIC},
           {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
            [IBV_QPS_RTS] = IBV_QP_SQ_PSN}};
    end->attr.qp_state = state;
    int mask = IBV_QP_STATE | masks[IBV_QPT_UD == end->qp->qp_type][state];
    succeeds(ibv_modify_qp(end->qp, &end->attr, mask), "ibv_modify_qp");
}

void join(void)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; ++state) {
        move_to(&a, state);
        move_to(&b, state);
    }
    if (IBV_QPT_UD == a.qp->qp_type) {
        a.ah = exists(ibv_create_ah(a.pd, &a.attr.ah_attr), "ibv_create_ah");
    }
}

static struct rdma_cm_id *await_cm(enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    succeeds(rdma_get_cm_event(cm_events, &event), "rdma_get_cm_event");
    if (type != event->event) {
        caught("%s", rdma_event_str(event->event));
    }
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

void join_by_rdma_cm(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    inet_pton(AF_INET, "198.18.0.1", &address.sin_addr); /* the model's iw0 on n1 */
    struct rdma_cm_id *listener;
    cm_events = exists(rdma_create_event_channel(), "rdma_create_event_channel");
    succeeds(rdma_create_id(cm_events, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
    succeeds(rdma_bind_addr(listener, (struct sockaddr *) &address), "rdma_bind_addr");
    succeeds(rdma_listen(listener, 1), "rdma_listen");
    address.sin_port = rdma_get_src_port(listener);

    succeeds(rdma_create_id(cm_events, &a.id, NULL, RDMA_PS_TCP), "rdma_create_id");
    succeeds(rdma_resolve_addr(a.id, NULL, (struct sockaddr *) &address, 100), "rdma_resolve_addr");
    await_cm(RDMA_CM_EVENT_ADDR_RESOLVED);
    succeeds(rdma_resolve_route(a.id, 100), "rdma_resolve_route");
    await_cm(RDMA_CM_EVENT_ROUTE_RESOLVED);
    struct rdma_conn_param terms
        = {.responder_resources = 4, .initiator_depth = 4, .qp_num = a.qp->qp_num};
    succeeds(rdma_connect(a.id, &terms), "rdma_connect");
    b.id = await_cm(RDMA_CM_EVENT_CONNECT_REQUEST);
    terms.qp_num = b.qp->qp_num;
    succeeds(rdma_accept(b.id, &terms), "rdma_accept");
    await_cm(RDMA_CM_EVENT_ESTABLISHED);
    await_cm(RDMA_CM_EVENT_ESTABLISHED);
    rdma_destroy_id(listener);
}

void connect_pair(void)
{
    create_pair(IBV_QPT_RC);
    if (IBV_TRANSPORT_IWARP == a.context->device->transport_type) {
        join_by_rdma_cm();
    } else {
        join();
    }
}

static void destroy_end(struct end *end)
{
    succeeds(NULL == end->qp ? 0 : ibv_destroy_qp(end->qp), "ibv_destroy_qp");
    succeeds(NULL == end->id ? 0 : rdma_destroy_id(end->id), "rdma_destroy_id");
    succeeds(NULL == end->ah ? 0 : ibv_destroy_ah(end->ah), "ibv_destroy_ah");
    succeeds(ibv_dereg_mr(end->mr), "ibv_dereg_mr");
    succeeds(ibv_destroy_cq(end->cq), "ibv_destroy_cq");
    succeeds(ibv_destroy_comp_channel(end->channel), "ibv_destroy_comp_channel");
    succeeds(ibv_dealloc_pd(end->pd), "ibv_dealloc_pd");
    succeeds(ibv_close_device(end->context), "ibv_close_device");
}

void destroy_pair(void)
{
    destroy_end(&a);
    destroy_end(&b);
    if (NULL != cm_events) {
        rdma_destroy_event_channel(cm_events);
    }
}

struct ibv_send_wr *describe(struct request *request, const struct end *from,
                             enum ibv_wr_opcode opcode, uint32_t length, unsigned flags)
{
    const struct end *to = other(from);
    struct ibv_send_wr *wr = &request->wr;
    request->sges[0] = request->sges[1]
        = (struct ibv_sge){(uintptr_t) from->memory, length, from->mr->lkey};
    *wr = (struct ibv_send_wr){.sg_list = request->sges,
                               .num_sge = 1,
                               .opcode = opcode,
                               .send_flags = flags,
                               .wr.rdma = {(uintptr_t) to->memory, to->mr->rkey}};
    if (IBV_WR_ATOMIC_FETCH_AND_ADD == opcode) {
        wr->wr.atomic.compare_add = 1;
        wr->wr.atomic.rkey = to->mr->rkey;
    } else if (NULL != from->ah) {
        wr->wr.ud.ah = from->ah;
        wr->wr.ud.remote_qpn = to->qp->qp_num;
        wr->wr.ud.remote_qkey = QKEY;
    }
    return wr;
}

void post_wr(const struct end *from, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *refused;
    succeeds(ibv_post_send(from->qp, wr, &refused), "ibv_post_send");
}

void post(const struct end *from, enum ibv_wr_opcode opcode, uint32_t length, unsigned flags)
{
    struct request request;
    post_wr(from, describe(&request, from, opcode, length, flags));
}

void post_receive(const struct end *at, uint32_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t) at->memory + offset, length, at->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;
    succeeds(ibv_post_recv(at->qp, &wr, &refused), "ibv_post_recv");
}

struct ibv_wc next_completion(const struct end *at)
{
    struct ibv_wc completion;
    while (0 == ibv_poll_cq(at->cq, 1, &completion)) {
        sched_yield();
    }
    return completion;
}

struct ibv_wc await_success(const struct end *at)
{
    struct ibv_wc completion = next_completion(at);
    if (IBV_WC_SUCCESS != completion.status) {
        caught("%s", ibv_wc_status_str(completion.status));
    }
    return completion;
}

void perform(enum ibv_wr_opcode opcode, uint32_t length)
{
    post(&a, opcode, length, IBV_SEND_SIGNALED);
    await_success(&a);
}

void await_event(const struct end *at, enum ibv_event_type type)
{
    struct ibv_async_event event;
    do {
        succeeds(ibv_get_async_event(at->context, &event), "ibv_get_async_event");
        ibv_ack_async_event(&event);
    } while (type != event.event_type);
}

int main(int argc, char **argv)
{
    alarm(60); /* what a scenario waits for must come */
    wrong = argc > 2 && 0 == strcmp(argv[2], "wrong");
    for (const struct scenario *scenario = scenarios; argc > 1 && NULL != scenario->name;
         ++scenario) {
        if (0 == strcmp(argv[1], scenario->name)) {
            scenario->run();
            destroy_pair();
            return 0;
        }
    }
    (void) fprintf(stderr, "usage: %s SCENARIO [wrong]\n", argv[0]);
    return 2;
}
