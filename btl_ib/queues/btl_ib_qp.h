/* A reliable queue pair with its share of a completion queue. */
#ifndef MCA_BTL_IB_QP_H
#define MCA_BTL_IB_QP_H

#include "btl_ib/queues/btl_ib_receives.h"

typedef enum {
    BTL_IB_QP_MESSAGES, /* sends both ways, and RDMA if no other queue pair can be had */
    BTL_IB_QP_ORIGIN,   /* puts, gets and atomics leave here, and on a rail also arrive */
    BTL_IB_QP_TARGET,   /* the other end of a one-way lane; nothing is ever posted */
    BTL_IB_QP_NOTICE,   /* never connected; rdma_cm only wants its number */
} mca_btl_ib_qp_role_t;

typedef struct {
    struct ibv_qp *verbs;
    const mca_btl_ib_local_address_t *address;
    mca_btl_ib_cq_t *cq;             /* NULL for a notice */
    mca_btl_ib_receives_t *receives; /* the device's, or its own */
    mca_btl_ib_qp_role_t role;
    uint32_t send_depth, own_receives, max_inline;
} mca_btl_ib_qp_t;

/* A notice lasts for a moment, and must not keep a connection waiting or have one closed. */
static inline bool mca_btl_ib_qp_is_in_budget(const mca_btl_ib_qp_t *qp)
{
    return NULL != qp->verbs && BTL_IB_QP_NOTICE != qp->role;
}

/* What the two ends have agreed. */
typedef struct {
    struct ibv_ah_attr route;
    uint32_t remote_number, remote_psn, local_psn;
    int pkey_index;
    uint8_t mtu, read_depth;
    bool remote_shares_receives;
} mca_btl_ib_qp_terms_t;

/* Leaves the queue pair in INIT, with receives posted. `owner` becomes its qp_context. */
int mca_btl_ib_qp_create(mca_btl_ib_qp_t *qp, const mca_btl_ib_local_address_t *address,
                         mca_btl_ib_qp_role_t role, bool may_share_receives, void *owner,
                         mca_btl_ib_cause_t *cause);
/* ibv_create_qp for any type, with as much inline data as the device has, up to about `most`. */
struct ibv_qp *mca_btl_ib_create_with_inline(mca_btl_ib_device_t *device,
                                             const struct ibv_qp_init_attr *wanted, uint32_t most,
                                             uint32_t *granted);
/* Whether the budget allows a queue pair that the core could do without. */
bool mca_btl_ib_qp_is_affordable(const mca_btl_ib_device_t *device);
/* Takes it to RTS, on InfiniBand and RoCE. */
int mca_btl_ib_qp_connect(mca_btl_ib_qp_t *qp, const mca_btl_ib_qp_terms_t *terms,
                          mca_btl_ib_cause_t *cause);
/* Moves it to the error state: nothing arrives through it afterwards. */
void mca_btl_ib_qp_halt(mca_btl_ib_qp_t *qp);
/* Does nothing if it was never created. */
void mca_btl_ib_qp_destroy(mca_btl_ib_qp_t *qp);

/* Whether the bytes of an RDMA write to this queue pair are promised to land in order. */
bool mca_btl_ib_qp_places_in_order(const mca_btl_ib_qp_t *qp);

struct ibv_ah_attr mca_btl_ib_route(const mca_btl_ib_local_address_t *local,
                                    const mca_btl_ib_address_t *remote);
/* Applies the user's service level and traffic class. */
void mca_btl_ib_route_override(struct ibv_ah_attr *route);

#endif
