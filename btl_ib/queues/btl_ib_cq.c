#include "btl_ib/queues/btl_ib_cq.h"

#include "btl_ib/base/btl_ib_clock.h"
#include "btl_ib/memory/btl_ib_slab.h"
#include "btl_ib/queues/btl_ib_receives.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    FIRST_SIZE = 2047, /* drivers add one and round up to a power of two */
    ENTRY_BYTES = 64,
    SLOW_RESIZE = 50 * BTL_IB_MS,
    SOFT_IWARP_VENDOR = 0x626d74,
};

mca_btl_ib_cq_t *mca_btl_ib_cqs;
static struct ibv_comp_channel *channels[BTL_IB_MAX_PORTS];
static mca_btl_ib_cq_t *retired;
static bool await_arming;

/* MANA refuses to arm a queue for solicited events. Soft-iWARP agrees and then raises none
 * (siw_rqe_complete in the kernel), and no attribute says so. */
static void arm_first(mca_btl_ib_cq_t *cq)
{
    cq->solicited_events = SOFT_IWARP_VENDOR != cq->device->limits.vendor_id
                           && 0 == ibv_req_notify_cq(cq->verbs, true);
    if (!cq->solicited_events) {
        (void) ibv_req_notify_cq(cq->verbs, false);
    }
}

static int doubled(const mca_btl_ib_device_t *device, int size)
{
    return (int) MIN(2LL * size + 1, device->limits.max_cqe);
}

/* bnxt_re waits for a resize in steps of 100 ms, during which nothing can be polled. */
static int timed_resize(struct ibv_cq *cq, int size, bool *prompt)
{
    mca_btl_ib_time_t start = mca_btl_ib_now();
    int error = ibv_resize_cq(cq, size);
    *prompt = mca_btl_ib_now() - start < SLOW_RESIZE;
    return error;
}

/* bnxt_re frees a queue whose resize the kernel refuses, even for want of the verb. So each resize
 * is tried first on a queue that nothing depends on. */
static bool rehearse_resize(struct ibv_context *context, int size)
{
    struct ibv_cq *spare = ibv_create_cq(context, 1, NULL, NULL, 0);
    if (NULL == spare) {
        return false;
    }
    /* Providers turn this size down themselves, and so tell harmlessly whether they have the verb.
     */
    int error = abs(ibv_resize_cq(spare, INT_MAX));
    bool prompt = false;
    if (EOPNOTSUPP != error && ENOSYS != error && 0 != timed_resize(spare, size, &prompt)) {
        return false; /* destroying it could free it twice, so it goes with the context */
    }
    ibv_destroy_cq(spare);
    return prompt;
}

static bool grow(mca_btl_ib_cq_t *cq, int entries)
{
    int size = doubled(cq->device, cq->size);
    /* Under a limit, another thread could take the memory between the rehearsal and the resize. */
    if (!cq->resizable || size < cq->reserved + entries
        || UINT64_MAX != mca_btl_ib_pinning_limit()) {
        return false;
    }
    if (!rehearse_resize(cq->device->context, size)
        || 0 != timed_resize(cq->verbs, size, &cq->resizable)) {
        cq->resizable = false;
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
        cq->verbs = ibv_create_cq(device->context, size, cq, channels[device->index], 0);
    } while (NULL == cq->verbs && mca_btl_ib_make_room(BTL_IB_OTHER_MEMORY, device, bytes));
    if (NULL == cq->verbs) {
        mca_btl_ib_failed(cause, "ibv_create_cq", errno);
        free(cq);
        return NULL;
    }
    mca_btl_ib_count_queue_bytes(bytes);
    cq->device = device;
    cq->size = size;
    arm_first(cq);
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
        bool resizable = NULL == newest || newest->resizable;
        /* Each is twice the last, so that there are few to poll. */
        newest = create(device, doubled(device, NULL != newest ? newest->size : FIRST_SIZE / 2),
                        cause);
        if (NULL == newest) {
            return NULL;
        }
        newest->resizable = resizable;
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
    return device->has_failed ? -1 : channels[device->index]->fd;
}

void mca_btl_ib_cq_take_events(const mca_btl_ib_device_t *device)
{
    struct ibv_cq *cq;
    void *context;
    while (0 == ibv_get_cq_event(channels[device->index], &cq, &context)) {
        ibv_ack_cq_events(cq, 1);
        if (((mca_btl_ib_cq_t *) context)->solicited_events) {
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
        (void) ibv_req_notify_cq(cq->verbs, cq->solicited_events);
    }
    await_arming = false;
}

void mca_btl_ib_cqs_retire(const mca_btl_ib_device_t *device)
{
    for (mca_btl_ib_cq_t **at = &mca_btl_ib_cqs; NULL != *at;) {
        mca_btl_ib_cq_t *cq = *at;
        if (device == cq->device) {
            *at = cq->next;
            cq->next_retired = retired;
            retired = cq;
        } else {
            at = &cq->next;
        }
    }
}

void mca_btl_ib_cqs_close(void)
{
    while (NULL != mca_btl_ib_cqs) {
        mca_btl_ib_cqs_retire(mca_btl_ib_cqs->device);
    }
    while (NULL != retired) {
        mca_btl_ib_cq_t *cq = retired;
        retired = cq->next_retired;
        mca_btl_ib_count_queue_bytes((int64_t) cq->size * -ENTRY_BYTES);
        ibv_destroy_cq(cq->verbs);
        free(cq);
    }
    for (int i = 0; i < BTL_IB_MAX_PORTS && NULL != channels[i]; ++i) {
        ibv_destroy_comp_channel(channels[i]);
        channels[i] = NULL;
    }
}
