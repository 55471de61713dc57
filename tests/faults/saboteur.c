/* Preloaded ahead of the model, makes rank 0 do the one wrong thing that $SABOTAGE names: what a
 * broken peer, a stranger or a dying adapter would do, and the model's own faults cannot. */
#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/transfer/btl_ib_endpoint.h"

#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

#define NEXT(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

enum {
    VICTIM = 5, /* late enough to be connected, early enough to have no ring */
    FAR = 1000,
    UNUSED_TAG = 200,
    UNKNOWN_KIND = 99,
    UNKNOWN_RANK = 77,
};

static const char *sabotage = "";
static struct ibv_context_ops real;

__attribute__((constructor)) static void choose(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    const char *name = getenv("SABOTAGE");
    if (NULL != rank && NULL != name && 0 == strcmp(rank, "0")) {
        sabotage = name;
    }
}

static bool is(const char *name)
{
    return 0 == strcmp(sabotage, name);
}

static void *bytes_of(const struct ibv_send_wr *request)
{
    return (void *) (uintptr_t) request->sg_list->addr; /* NOLINT(performance-no-int-to-ptr) */
}

static void make_control(mca_btl_ib_header_t *header, struct ibv_sge *sge, int kind)
{
    const mca_btl_ib_control_t control = {.kind = kind};
    header->tag = BTL_IB_TAG_CONTROL;
    header->flags = 0;
    memcpy(header + 1, &control, sizeof(control));
    sge->length = sizeof(*header) + sizeof(control);
}

static void spoil_packet(mca_btl_ib_header_t *header, struct ibv_sge *sge)
{
    if (is("short")) {
        sge->length = sizeof(*header) - 1;
    } else if (is("gap")) {
        header->seq += FAR;
    } else if (is("ack")) {
        header->ack += FAR;
    } else if (is("credit")) {
        header->reposted += FAR;
    } else if (is("tag")) {
        header->tag = UNUSED_TAG;
        header->flags = 0;
    } else if (is("overrun")) {
        header->flags = BTL_IB_PACKED;
        memcpy(header + 1, &(mca_btl_ib_part_t){.length = UINT32_MAX}, sizeof(mca_btl_ib_part_t));
    } else if (is("control_size")) {
        make_control(header, sge, BTL_IB_RING_OFFER);
        --sge->length;
    } else if (is("control_kind")) {
        make_control(header, sge, UNKNOWN_KIND);
    } else if (is("result")) {
        make_control(header, sge, BTL_IB_ATOMIC_RESULT);
    } else if (is("atomic")) {
        make_control(header, sge, BTL_IB_ASK_ADD);
    }
}

/* The first requests are spoilt, each in its own way; the caller then repeats itself. */
static void spoil_request(mca_btl_ib_handshake_t *request, uint32_t *length)
{
    static int count;
    if (is("impostor")) {
        request->vpid = UNKNOWN_RANK;
    } else if (is("stranger") && count < 3) {
        request->token ^= 0 == count;
        request->version += 1 == count;
        *length -= 2 == count ? sizeof(*request) / 2 : 0;
        ++count;
    }
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    static int packets;
    if (0 == request->num_sge) {
        return is("no_greeting") && 0 == packets++ ? 0 : real.post_send(qp, request, refused);
    }
    struct ibv_sge *sge = request->sg_list;
    if (IBV_QPT_UD == qp->qp_type) {
        spoil_request(bytes_of(request), &sge->length);
    } else if (IBV_WR_RDMA_WRITE == request->opcode && is("ring")) {
        char *end = (char *) bytes_of(request) + sge->length;
        memset(end - sizeof(mca_btl_ib_stamp_t), 0xff, sizeof(uint32_t));
    } else if (IBV_WR_SEND == request->opcode && sge->length > sizeof(mca_btl_ib_header_t)
               && VICTIM == ++packets) {
        if (is("post_send")) {
            *refused = request;
            return EINVAL;
        }
        spoil_packet(bytes_of(request), sge);
    }
    return real.post_send(qp, request, refused);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    int count = real.poll_cq(cq, most, completions);
    return is("poll_cq") && NULL == cq->channel && count > 0 ? -1 : count;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **refused)
{
    static int posts;
    return is("post_srq_recv") && ++posts > VICTIM ? EIO
                                                   : real.post_srq_recv(srq, request, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = NEXT(ibv_open_device)(device);
    if (NULL != context) {
        real = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
        context->ops.post_srq_recv = post_srq_recv;
    }
    return context;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    int rc = NEXT(ibv_get_async_event)(context, event);
    if (0 == rc && is("device_fatal") && IBV_EVENT_PORT_ERR == event->event_type) {
        event->event_type = IBV_EVENT_DEVICE_FATAL;
    }
    return rc;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    if (IBV_EVENT_DEVICE_FATAL != event->event_type) {
        NEXT(ibv_ack_async_event)(event);
    }
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    mca_btl_ib_handshake_t request;
    memcpy(&request, parameters->private_data, sizeof(request));
    uint32_t length = sizeof(request);
    spoil_request(&request, &length);
    struct rdma_conn_param spoilt = *parameters;
    spoilt.private_data = &request;
    spoilt.private_data_len = length < sizeof(request) ? 0 : length;
    return NEXT(rdma_connect)(id, &spoilt);
}

/* dlsym itself calls calloc, so the real one is reached by its other name. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_calloc(size_t count, size_t size);

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
void *calloc(size_t count, size_t size)
{
    Dl_info caller;
    bool refuse = sizeof(mca_btl_ib_endpoint_t) == size && is("calloc")
                  && 0 != dladdr(__builtin_return_address(0), &caller)
                  && NULL != strstr(caller.dli_fname, "mca_btl_ib");
    return refuse ? NULL : __libc_calloc(count, size);
}
