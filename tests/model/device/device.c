/* Listing, opening and querying devices. */
#include <endian.h>

#include "model.h"

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    model_start();
    struct ibv_device **list = allocate((model.device_count + 1) * sizeof(void *));
    for (unsigned i = 0; i < model.device_count; i++) {
        list[i] = &model.devices[i].ibv;
    }
    if (NULL != num_devices) {
        *num_devices = (int) model.device_count;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

int ibv_get_device_index(struct ibv_device *device)
{
    return (int) ((struct device *) device)->index;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(((struct device *) device)->adapter->guid);
}

int ibv_fork_init(void)
{
    return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

struct ibv_context *context_open(struct device *device, bool internal)
{
    struct ibv_context base = {.device = &device->ibv,
                               .ops = {.poll_cq = cq_poll,
                                       .req_notify_cq = cq_request_notify,
                                       .post_send = post_send,
                                       .post_recv = post_receive,
                                       .post_srq_recv = post_srq_receive},
                               .cmd_fd = -1,
                               .num_comp_vectors = 1};
    single_thread_guard(&base.ops);
    struct context *context = internal ? object_new(OBJECT_CONTEXT, sizeof(*context))
                                       : object_create(OBJECT_CONTEXT, sizeof(*context), &base, 0);
    if (NULL == context) {
        return NULL;
    }
    if (!event_queue_open(&context->events)) {
        object_destroy(context);
        return NULL;
    }
    object_of(context)->internal = internal;
    context->ibv = base;
    context->ibv.async_fd = context->events.fd;
    if (0 == model.opened_at) {
        adapter_thread_start();
        watch_start();
    }
    return &context->ibv;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    LOCKED;
    return context_open((struct device *) device, false);
}

int ibv_close_device(struct ibv_context *context)
{
    LOCKED;
    cq_close_abandoned(context);
    /* What the program left keeps the context, and is reported with it at exit. */
    if (0 == object_of(context)->users) {
        event_queue_close(&((struct context *) context)->events);
        object_destroy(context);
    }
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const struct adapter *adapter = adapter_of(context);
    *device_attr = (struct ibv_device_attr){
        .fw_ver = "model",
        .node_guid = htobe64(adapter->guid),
        .sys_image_guid = htobe64(adapter->guid),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .vendor_id = adapter->vendor,
        .vendor_part_id = adapter->part,
        .max_qp = (int) adapter->max_qp,
        .max_qp_wr = (int) adapter->max_qp_wr,
        .device_cap_flags = adapter->rnr ? IBV_DEVICE_RC_RNR_NAK_GEN : 0,
        .max_sge = (int) adapter->max_sge,
        .max_sge_rd = (int) adapter->max_sge_rd,
        .max_cq = MAX_QPS,
        .max_cqe = (int) adapter->max_cqe,
        .max_mr = (int) adapter->max_mr,
        .max_pd = MAX_QPS,
        .max_qp_rd_atom = (int) adapter->max_rd_atom,
        .max_res_rd_atom = (int) (adapter->max_rd_atom * adapter->max_qp),
        .max_qp_init_rd_atom = (int) adapter->max_rd_atom,
        .atomic_cap = adapter->atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_ah = adapter->ud ? INT_MAX : 0,
        .max_srq = adapter->srq ? MAX_QPS : 0,
        .max_srq_wr = adapter->srq ? (int) adapter->max_srq_wr : 0,
        .max_srq_sge = adapter->srq ? (int) adapter->max_sge : 0,
        .max_pkeys = MAX_PKEYS,
        .local_ca_ack_delay = 16,
        .phys_port_cnt = adapter->port_count,
    };
    return 0;
}

/* libfabric asks this of every device, and the real one would read a provider's private data. */
__attribute__((visibility("default"))) int efadv_query_device(struct ibv_context *context,
                                                              void *attributes, uint32_t size)
{
    (void) context, (void) attributes, (void) size;
    return EOPNOTSUPP;
}
