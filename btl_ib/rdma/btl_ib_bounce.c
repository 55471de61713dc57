#include "btl_ib/rdma/btl_ib_bounce.h"

#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/base/btl_ib_watchdog.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/rdma/btl_ib_atomic.h"
#include "btl_ib/rdma/btl_ib_split.h"

#include <sys/param.h>

enum {
    LARGEST_BUFFER = 256 << 10,
    SMALLEST_BUFFER = 4 << 10
};

typedef struct bounced {
    STAILQ_ENTRY(bounced) next;
    mca_btl_ib_operation_t operation;
    mca_btl_ib_keys_t keys;
    enum ibv_wr_opcode opcode;
    size_t size, done;
    uint64_t operand, compare;
} bounced_t;

static STAILQ_HEAD(, bounced) queue = STAILQ_HEAD_INITIALIZER(queue);
static mca_btl_ib_slab_t buffer;
static mca_btl_ib_time_t failing_since;
static void on_step_done(mca_btl_ib_completion_t *completion);
static mca_btl_ib_completion_t step = {.done = on_step_done, .background = true};

static size_t step_size(const bounced_t *bounced)
{
    return MIN(bounced->size - bounced->done, buffer.size);
}

static void start_step(const bounced_t *bounced)
{
    const mca_btl_ib_operation_t *whole = &bounced->operation;
    if (IBV_WR_RDMA_WRITE == bounced->opcode) {
        memcpy(buffer.base, (char *) whole->local + bounced->done, step_size(bounced));
    }
    const mca_btl_ib_operation_t part = {.endpoint = whole->endpoint,
                                         .local = buffer.base,
                                         .region = &buffer.region,
                                         .remote = whole->remote + bounced->done,
                                         .keys = &bounced->keys,
                                         .completion = &step};
    if (IBV_WR_RDMA_WRITE == bounced->opcode || IBV_WR_RDMA_READ == bounced->opcode) {
        mca_btl_ib_split_and_submit(&part, bounced->opcode, step_size(bounced));
    } else {
        mca_btl_ib_atomic_start(&part, bounced->opcode, bounced->operand, bounced->compare);
    }
}

static void finish_first(bool failed)
{
    bounced_t *first = STAILQ_FIRST(&queue);
    STAILQ_REMOVE_HEAD(&queue, next);
    mca_btl_ib_complete(first->operation.completion);
    first->operation.completion->failed = failed;
    free(first);
}

static void on_step_done(mca_btl_ib_completion_t *completion)
{
    bounced_t *first = STAILQ_FIRST(&queue);
    if (IBV_WR_RDMA_WRITE != first->opcode && !completion->failed) {
        memcpy((char *) first->operation.local + first->done, buffer.base, step_size(first));
    }
    first->done += step_size(first);
    if (first->done == first->size || completion->failed) {
        finish_first(completion->failed);
    }
    if (STAILQ_EMPTY(&queue)) {
        mca_btl_ib_slab_destroy(&buffer);
    } else {
        start_step(STAILQ_FIRST(&queue));
    }
}

static bool pin_buffer(void)
{
    mca_btl_ib_cause_t cause;
    for (size_t size = LARGEST_BUFFER; size >= SMALLEST_BUFFER; size /= 4) {
        if ((SMALLEST_BUFFER == size
             || mca_btl_ib_find_room_for_buffers(size * mca_btl_ib_active_devices()))
            && 0 == mca_btl_ib_slab_create(&buffer, size, BTL_IB_SLAB_READ_INTO, &cause)) {
            return true;
        }
    }
    return false;
}

bool mca_btl_ib_run_bounce_timer(void)
{
    bounced_t *first = STAILQ_FIRST(&queue);
    if (NULL == first || NULL != buffer.base) {
        return NULL != first;
    }
    if (pin_buffer()) {
        failing_since = 0;
        start_step(first);
    } else if (0 == failing_since) {
        failing_since = mca_btl_ib_now();
    } else if (mca_btl_ib_now() - failing_since > mca_btl_ib_timeout()) {
        mca_btl_ib_fault_of_pinning(NULL, "cannot put or get");
    }
    return true;
}

void mca_btl_ib_bounce(const mca_btl_ib_operation_t *operation, enum ibv_wr_opcode opcode,
                       size_t size, uint64_t operand, uint64_t compare)
{
    bounced_t *bounced = malloc(sizeof(*bounced));
    if (NULL == bounced) {
        mca_btl_ib_fault_of_malloc();
        return;
    }
    *bounced = (bounced_t){.operation = *operation,
                           .keys = *operation->keys,
                           .opcode = opcode,
                           .size = size,
                           .operand = operand,
                           .compare = compare};
    bool first = STAILQ_EMPTY(&queue);
    STAILQ_INSERT_TAIL(&queue, bounced, next);
    mca_btl_ib_watchdog_start();
    if (first) {
        (void) mca_btl_ib_run_bounce_timer();
    }
}

void mca_btl_ib_bounce_close(void)
{
    while (!STAILQ_EMPTY(&queue)) {
        finish_first(true);
    }
    mca_btl_ib_slab_destroy(&buffer);
    failing_since = 0;
}
