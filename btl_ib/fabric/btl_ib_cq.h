/* Completion queues that cannot overrun: a queue pair reserves room for all that it can have
 * outstanding. Reserving and releasing happen under the connection lock; polling needs no lock. */
#ifndef MCA_BTL_IB_CQ_H
#define MCA_BTL_IB_CQ_H

#include "btl_ib/fabric/btl_ib_fabric.h"

/* The low bits of every wr_id on these queues, since a failed completion has no opcode. */
enum {
    BTL_IB_WORK_SHARED_RECEIVE,
    BTL_IB_WORK_RECEIVE,
    BTL_IB_WORK_SEND,
    BTL_IB_WORK_RDMA,
    BTL_IB_WORK_KIND = 3,
    BTL_IB_WORK_KIND_BITS = 2,
};

typedef struct mca_btl_ib_cq {
    struct ibv_cq *verbs;
    struct mca_btl_ib_cq *_Atomic next;
    mca_btl_ib_device_t *device;
    int size, reserved;
} mca_btl_ib_cq_t;

/* Of all devices. The list only grows until the fabric closes. */
extern mca_btl_ib_cq_t *_Atomic mca_btl_ib_cqs;

mca_btl_ib_cq_t *mca_btl_ib_cq_reserve(mca_btl_ib_device_t *device, int entries,
                                       mca_btl_ib_cause_t *cause);
/* Only once the queue pair's completions have been polled. */
void mca_btl_ib_cq_release(mca_btl_ib_cq_t *cq, int entries);
void mca_btl_ib_cqs_destroy(void);

#endif
