/* Puts and gets whose local buffer cannot be pinned. osc/rdma would try to register it for ever,
 * so it gets a handle that stands for none, and its data is copied through one buffer of ours. */
#include "btl_ib/transfer/btl_ib_rdma.h"

#include <sys/param.h>
#include <unistd.h>

enum {
    LARGEST_STAGE = 256 << 10
};

typedef struct staged {
    struct staged *next;
    mca_btl_ib_order_t order;
    enum ibv_wr_opcode opcode;
    uint64_t remote;
    mca_btl_ib_handle_t remote_handle;
    size_t size, done;
} staged_t;

mca_btl_ib_handle_t mca_btl_ib_no_registration;

/* Only the first is under way, and it alone uses the stage, which lasts while any is queued. */
static staged_t *first, *last;
static struct {
    char *base;
    size_t size;
    mca_btl_ib_handle_t *handle;
} stage;

static void open_stage(const mca_btl_ib_endpoint_t *endpoint)
{
    size_t page = (size_t) sysconf(_SC_PAGESIZE);
    stage.base = aligned_alloc(page, MAX(page, LARGEST_STAGE));
    if (NULL == stage.base) {
        mca_btl_ib_out_of_memory();
    }
    stage.size = LARGEST_STAGE;
    while (NULL == (stage.handle = mca_btl_ib_register_stage(stage.base, stage.size))
           && stage.size > page) {
        stage.size /= 2;
    }
    if (NULL == stage.handle) {
        mca_btl_ib_fatal_memory(endpoint);
    }
}

static size_t step_size(const staged_t *staged)
{
    return MIN(staged->size - staged->done, stage.size);
}

static void start_step(staged_t *staged);

static void on_step_done(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                         void *local, mca_btl_ib_handle_t *handle, void *context, void *data,
                         int status)
{
    (void) local, (void) handle, (void) data;
    staged_t *staged = context;
    const mca_btl_ib_order_t *order = &staged->order;
    if (IBV_WR_RDMA_READ == staged->opcode) {
        memcpy((char *) order->local + staged->done, stage.base, step_size(staged));
    }
    staged->done += step_size(staged);
    if (staged->done < staged->size) {
        start_step(staged);
        return;
    }
    BTL_IB_LOCK();
    staged_t *next = first = staged->next;
    if (NULL == next) {
        mca_btl_ib_deregister_stage(stage.handle);
        free(stage.base);
    }
    BTL_IB_UNLOCK();
    if (NULL != next) {
        start_step(next);
    }
    order->callback(module, endpoint, order->local, order->local_handle, order->context,
                    order->data, status);
    free(staged);
}

static void start_step(staged_t *staged)
{
    if (IBV_WR_RDMA_WRITE == staged->opcode) {
        memcpy(stage.base, (char *) staged->order.local + staged->done, step_size(staged));
    }
    const mca_btl_ib_order_t step
        = {staged->order.endpoint, stage.base, stage.handle, on_step_done, staged, NULL};
    mca_btl_ib_rdma_start(&step, staged->opcode, staged->remote + staged->done,
                          &staged->remote_handle, step_size(staged));
}

void mca_btl_ib_stage(const mca_btl_ib_order_t *order, enum ibv_wr_opcode opcode, uint64_t remote,
                      const mca_btl_ib_handle_t *remote_handle, size_t size)
{
    staged_t *staged = malloc(sizeof(*staged));
    if (NULL == staged) {
        mca_btl_ib_out_of_memory();
    }
    *staged = (staged_t){NULL, *order, opcode, remote, *remote_handle, size, 0};
    BTL_IB_LOCK();
    bool alone = NULL == first;
    if (alone) {
        open_stage(order->endpoint);
    }
    *(alone ? &first : &last->next) = staged;
    last = staged;
    BTL_IB_UNLOCK();
    if (alone) {
        start_step(staged);
    }
}
