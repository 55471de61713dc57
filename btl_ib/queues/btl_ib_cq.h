/* Completion queues that cannot overrun: a queue pair reserves room for all that it can have
 * outstanding. Each raises an event for a solicited or failed completion, or else for any. */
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
    struct mca_btl_ib_cq *next, *next_retired;
    mca_btl_ib_device_t *device;
    int size, reserved;
    bool resizable;        /* until the device proves otherwise */
    bool solicited_events; /* otherwise it is armed for every completion */
} mca_btl_ib_cq_t;

/* Of all devices. None is freed until the fabric closes. */
extern __attribute__((visibility("hidden"))) mca_btl_ib_cq_t *mca_btl_ib_cqs;

mca_btl_ib_cq_t *mca_btl_ib_cq_reserve(mca_btl_ib_device_t *device, int entries,
                                       mca_btl_ib_cause_t *cause);
/* Only once the queue pair's completions have been polled. */
void mca_btl_ib_cq_release(mca_btl_ib_cq_t *cq, int entries);

/* Opens a completion channel for each device. Their descriptors are readable after an event. */
int mca_btl_ib_cqs_open(mca_btl_ib_cause_t *cause);
int mca_btl_ib_cq_event_fd(const mca_btl_ib_device_t *device);
/* Acknowledges the device's events, and asks for the next. The caller must then poll. */
void mca_btl_ib_cq_take_events(const mca_btl_ib_device_t *device);
/* A queue that raises an event for every completion is armed again only once the rank computes. */
bool mca_btl_ib_cqs_await_arming(void);
void mca_btl_ib_cqs_arm(void);
/* Takes those of a failed device off the list. A loop over the list can go on. */
void mca_btl_ib_cqs_retire(const mca_btl_ib_device_t *device);
void mca_btl_ib_cqs_close(void);

#endif
