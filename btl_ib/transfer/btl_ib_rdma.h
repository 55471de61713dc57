/* Puts, gets and atomics on their way: cut into pieces, each one work request on one lane. */
#ifndef MCA_BTL_IB_RDMA_H
#define MCA_BTL_IB_RDMA_H

#include "btl_ib/transfer/btl_ib_endpoint.h"

/* What was asked for, and whom to tell. */
typedef struct {
    mca_btl_ib_endpoint_t *endpoint;
    void *local;
    mca_btl_ib_handle_t *local_handle;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
} mca_btl_ib_order_t;

typedef struct mca_btl_ib_piece {
    opal_free_list_item_t super;
    enum ibv_wr_opcode opcode;
    uint32_t length;
    size_t offset; /* from the order's local address */
    uint64_t remote;
    mca_btl_ib_handle_t remote_handle;
    uint64_t operand, compare;
    uint32_t id;                    /* of an atomic asked of the target */
    struct mca_btl_ib_piece *first; /* of its order; holds the next two until all are finished */
    mca_btl_ib_order_t order;
    unsigned unfinished;
} mca_btl_ib_piece_t;

typedef struct mca_btl_ib_rdma_lane {
    opal_list_t waiting, posted;
    mca_btl_ib_pipe_t *pipe; /* kept after it goes down, while what it posted may yet complete */
    bool usable, worked;
    bool confirms; /* a put is complete only once a later read is */
    bool confirming, in_follow_up;
    mca_btl_ib_piece_t *unconfirmed; /* the last put posted since the last such read */
    mca_btl_ib_piece_t *confirmed_through;
    unsigned knocks; /* unanswered; pieces wait until there are none */
    mca_btl_ib_loss_t loss;
    struct mca_btl_ib_rdma_lane *next_follow_up;
} mca_btl_ib_rdma_lane_t;

typedef struct mca_btl_ib_one_sided {
    mca_btl_ib_rdma_lane_t lanes[BTL_IB_LANE_NOTICE]; /* by lane index; the first is unused */
    uint32_t speeds[BTL_IB_MAX_PORTS];
    int rails;
    uint32_t longest_piece;
    opal_list_t asked; /* atomics that the target does for us */
    uint32_t last_id;
} mca_btl_ib_one_sided_t;

/* btl_ib_rdma.c: orders and pieces. */
void mca_btl_ib_rdma_open(void);
void mca_btl_ib_rdma_close(void);
/* Both end the job when out of memory. A new piece is an order's first and only one. */
BTL_IB_COLD mca_btl_ib_one_sided_t *mca_btl_ib_one_sided_create(mca_btl_ib_endpoint_t *endpoint);
mca_btl_ib_piece_t *mca_btl_ib_piece_new(const mca_btl_ib_order_t *order);
/* A put or get. Takes the lock itself, and never refuses: ob1 would not try again. */
void mca_btl_ib_rdma_start(const mca_btl_ib_order_t *order, enum ibv_wr_opcode opcode,
                           uint64_t remote, const mca_btl_ib_handle_t *remote_handle, size_t size);
void mca_btl_ib_piece_finish(mca_btl_ib_piece_t *piece);
int mca_btl_ib_call_back_orders(void);
bool mca_btl_ib_one_sided_is_busy(mca_btl_ib_one_sided_t *one_sided);
void mca_btl_ib_one_sided_free(mca_btl_ib_one_sided_t *one_sided);

static inline mca_btl_ib_one_sided_t *mca_btl_ib_one_sided_of(mca_btl_ib_endpoint_t *endpoint)
{
    return NULL != endpoint->one_sided ? endpoint->one_sided
                                       : mca_btl_ib_one_sided_create(endpoint);
}

/* btl_ib_staging.c: as mca_btl_ib_rdma_start, for a local buffer that is not pinned. */
BTL_IB_COLD void mca_btl_ib_stage(const mca_btl_ib_order_t *order, enum ibv_wr_opcode opcode,
                                  uint64_t remote, const mca_btl_ib_handle_t *remote_handle,
                                  size_t size);

/* btl_ib_own_swap.c: a compare-and-swap in this process, for which the caller has no handle. */
int mca_btl_ib_swap_in_own_window(mca_btl_base_module_t *module, const mca_btl_ib_order_t *order,
                                  uint64_t address, uint64_t compare, uint64_t value);

/* btl_ib_rdma_lane.c: pieces on a queue pair. */
void mca_btl_ib_lane_submit(mca_btl_ib_endpoint_t *endpoint, int index, mca_btl_ib_piece_t *piece);
void mca_btl_ib_on_rdma(mca_btl_ib_pipe_t *pipe, uint64_t wr_id);
void mca_btl_ib_confirm_puts(void);
/* Returns whether a lane still waits for an answer. */
bool mca_btl_ib_knock_again(mca_btl_ib_one_sided_t *one_sided);
void mca_btl_ib_lane_adopt(mca_btl_ib_pipe_t *pipe);
void mca_btl_ib_lane_lose(mca_btl_ib_pipe_t *pipe, const mca_btl_ib_news_t *news);
/* Once no more of the pipe's requests can succeed: takes back the rest, to go again. */
void mca_btl_ib_lane_settle(mca_btl_ib_pipe_t *pipe);

#endif
