#include "btl_ib/queues/btl_ib_cq.h"

#include "btl_ib/memory/btl_ib_slab.h"
#include "btl_ib/queues/btl_ib_receives.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    FIRST_SIZE = 2047, /* drivers add one and round up to a power of two */
    ENTRY_BYTES = 64,
    SOFT_IWARP_VENDOR = 0x626d74,
};

mca_btl_ib_cq_t *mca_btl_ib_cqs;
static struct ibv_comp_channel *channels[BTL_IB_MAX_PORTS];
static bool await_arming;

/* Soft-iWARP raises no event for a solicited receive (siw_rqe_complete in the kernel), and no
 * attribute says so. Its queues are armed for every completion instead. */
static bool has_solicited_events(const mca_btl_ib_device_t *device)
{
    return SOFT_IWARP_VENDOR != device->limits.vendor_id;
}

static int doubled(const mca_btl_ib_device_t *device, int size)
{
    return (int) MIN(2LL * size + 1, device->limits.max_cqe);
}

static bool grow(mca_btl_ib_cq_t *cq, int entries)
{
    int size = doubled(cq->device, cq->size);
    if (size < cq->reserved + entries || 0 != ibv_resize_cq(cq->verbs, size)) {
        return false;
    }
    mca_btl_ib_count_queue_bytes((int64_t) (size - cq->size) * ENTRY_BYTES);
    cq->size = size;
    return true;
}

static mca_btl_ib_cq_t *create(mca_btl_ib_device_t *device, int size, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_cq_t *cq = calloc(1, sizeof(*cq));
    if (NULL == cq) {
        mca_btl_ib_failed(cause, "calloc", ENOMEM);
        return NULL;
    }
    int64_t bytes = (int64_t) size * ENTRY_BYTES;
    do {
        cq->verbs = ibv_create_cq(device->context, size, NULL, channels[device->index], 0);
    } while (NULL == cq->verbs && mca_btl_ib_make_room(BTL_IB_OTHER_MEMORY, device, bytes));
    if (NULL == cq->verbs) {
        mca_btl_ib_failed(cause, "ibv_create_cq", errno);
        free(cq);
        return NULL;
    }
    mca_btl_ib_count_queue_bytes(bytes);
    (void) ibv_req_notify_cq(cq->verbs, has_solicited_events(device));
    cq->device = device;
    cq->size = size;
    /* Every shared buffer may complete on any one queue. */
    cq->reserved = mca_btl_ib_shared_depth(device);
    return cq;
}

mca_btl_ib_cq_t *mca_btl_ib_cq_reserve(mca_btl_ib_device_t *device, int entries,
                                       mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_cq_t **end = &mca_btl_ib_cqs;
    mca_btl_ib_cq_t *newest = NULL;
    for (mca_btl_ib_cq_t *cq = *end; NULL != cq; end = &cq->next, cq = *end) {
        if (device == cq->device) {
            if (cq->reserved + entries <= cq->size) {
                cq->reserved += entries;
                return cq;
            }
            newest = cq;
        }
    }
    if (NULL == newest || !grow(newest, entries)) {
        /* Each is twice the last, so that there are few to poll. */
        newest = create(device, doubled(device, NULL != newest ? newest->size : FIRST_SIZE / 2),
                        cause);
        if (NULL == newest) {
            return NULL;
        }
        *end = newest;
    }
    newest->reserved += entries;
    return newest;
}

void mca_btl_ib_cq_release(mca_btl_ib_cq_t *cq, int entries)
{
    cq->reserved -= entries;
}

int mca_btl_ib_cqs_open(mca_btl_ib_cause_t *cause)
{
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        if (NULL == channels[i]
            && NULL
                   == (channels[i]
                       = ibv_create_comp_channel(mca_btl_ib_fabric.devices[i].context))) {
            return mca_btl_ib_failed(cause, "ibv_create_comp_channel", errno);
        }
        (void) fcntl(channels[i]->fd, F_SETFL, O_NONBLOCK);
    }
    return 0;
}

int mca_btl_ib_cq_event_fd(const mca_btl_ib_device_t *device)
{
    return channels[device->index]->fd;
}

void mca_btl_ib_cq_take_events(const mca_btl_ib_device_t *device)
{
    struct ibv_cq *cq;
    void *context;
    while (0 == ibv_get_cq_event(channels[device->index], &cq, &context)) {
        ibv_ack_cq_events(cq, 1);
        if (has_solicited_events(device)) {
            (void) ibv_req_notify_cq(cq, true);
        } else {
            await_arming = true;
        }
    }
}

bool mca_btl_ib_cqs_await_arming(void)
{
    return await_arming;
}

void mca_btl_ib_cqs_arm(void)
{
    for (mca_btl_ib_cq_t *cq = mca_btl_ib_cqs; await_arming && NULL != cq; cq = cq->next) {
        (void) ibv_req_notify_cq(cq->verbs, has_solicited_events(cq->device));
    }
    await_arming = false;
}

void mca_btl_ib_cqs_close(void)
{
    while (NULL != mca_btl_ib_cqs) {
        mca_btl_ib_cq_t *cq = mca_btl_ib_cqs;
        mca_btl_ib_cqs = cq->next;
        mca_btl_ib_count_queue_bytes((int64_t) cq->size * -ENTRY_BYTES);
        ibv_destroy_cq(cq->verbs);
        free(cq);
    }
    for (int i = 0; i < BTL_IB_MAX_PORTS && NULL != channels[i]; ++i) {
        ibv_destroy_comp_channel(channels[i]);
        channels[i] = NULL;
    }
}
