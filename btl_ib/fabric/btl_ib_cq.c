#include "btl_ib/fabric/btl_ib_cq.h"

#include "btl_ib/fabric/btl_ib_receives.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    FIRST_SIZE = 2047
}; /* drivers add one and round up to a power of two */

mca_btl_ib_cq_t *_Atomic mca_btl_ib_cqs;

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
    cq->size = size;
    return true;
}

static mca_btl_ib_cq_t *create(mca_btl_ib_device_t *device, int size, mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_cq_t *cq = calloc(1, sizeof(*cq));
    if (NULL == cq || NULL == (cq->verbs = ibv_create_cq(device->context, size, NULL, NULL, 0))) {
        mca_btl_ib_failed(cause, "ibv_create_cq", errno);
        free(cq);
        return NULL;
    }
    cq->device = device;
    cq->size = size;
    /* Every shared buffer may complete on any one queue. */
    cq->reserved = mca_btl_ib_shared_depth(device);
    return cq;
}

mca_btl_ib_cq_t *mca_btl_ib_cq_reserve(mca_btl_ib_device_t *device, int entries,
                                       mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_cq_t *_Atomic *end = &mca_btl_ib_cqs;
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

void mca_btl_ib_cqs_destroy(void)
{
    while (NULL != mca_btl_ib_cqs) {
        mca_btl_ib_cq_t *cq = mca_btl_ib_cqs;
        mca_btl_ib_cqs = cq->next;
        ibv_destroy_cq(cq->verbs);
        free(cq);
    }
}
