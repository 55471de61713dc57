#include "btl_ib/rdma/btl_ib_serve.h"

#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/memory/btl_ib_keys.h"
#include "btl_ib/rdma/btl_ib_atomic.h"
#include "btl_ib/rdma/btl_ib_lane.h"

#include <sys/param.h>

static enum ibv_wr_opcode opcode_of(const mca_btl_ib_control_t *ask)
{
    return BTL_IB_ASK_ADD == ask->kind ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
}

/* The adapter has put its result into the answer, which can now go. */
static void on_loopback_done(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_message_t *answer = (mca_btl_ib_message_t *) completion;
    mca_btl_ib_endpoint_t *origin;
    memcpy(&origin, answer->user, sizeof(origin));
    if (completion->failed) {
        mca_btl_ib_message_free(answer);
        return;
    }
    completion->done = NULL;
    (void) mca_btl_ib_send(origin, answer, BTL_IB_TAG_ASK, 0);
}

static void serve_by_adapter(mca_btl_ib_endpoint_t *origin, mca_btl_ib_endpoint_t *self,
                             const mca_btl_ib_control_t *ask, const mca_btl_ib_keys_t *keys)
{
    mca_btl_ib_buffer_t *buffer = mca_btl_ib_buffer_take(mca_btl_ib_pinned_pool_for(sizeof(*ask)));
    if (NULL == buffer) {
        mca_btl_ib_fault_of_pinning(origin->peer, "cannot send to");
        return;
    }
    mca_btl_ib_message_t *message = &buffer->message;
    mca_btl_ib_control_t *answer = (void *) message->data;
    *answer = (mca_btl_ib_control_t){.kind = BTL_IB_ANSWER, .id = ask->id};
    message->size = sizeof(*answer);
    message->tail_size = 0;
    message->completion = (mca_btl_ib_completion_t){.done = on_loopback_done, .background = true};
    memcpy(message->user, &origin, sizeof(origin));
    mca_btl_ib_atomic_start(&(mca_btl_ib_operation_t){self, &answer->operand, buffer->region,
                                                      ask->address, keys, &message->completion},
                            opcode_of(ask), ask->operand, ask->compare);
}

static void serve_atomic(mca_btl_ib_endpoint_t *origin, const mca_btl_ib_control_t *ask)
{
    mca_btl_ib_keys_t keys = {0};
    memcpy(keys.rkeys, ask->rkeys, sizeof(keys.rkeys));
    if (!mca_btl_ib_allows_atomic(&keys, ask->address)) {
        mca_btl_ib_fault(origin->peer, NULL, "refused an atomic operation of",
                         (mca_btl_ib_cause_t){"its address is in no window", 0},
                         BTL_IB_CURE_BUFFER);
        return;
    }
    /* mca_btl_ib_listen has looked this process up. */
    const mca_btl_ib_peer_t *self = mca_btl_ib_peer_find(OPAL_PROC_MY_NAME);
    if (0 != self->host->atomic_paths) {
        serve_by_adapter(origin, self->endpoint, ask, &keys);
    } else {
        mca_btl_ib_send_control(
            origin, BTL_IB_TAG_ASK,
            &(mca_btl_ib_control_t){.kind = BTL_IB_ANSWER,
                                    .id = ask->id,
                                    .operand = mca_btl_ib_atomic_by_cpu(
                                        ask->address, opcode_of(ask), ask->operand, ask->compare)});
    }
}

/* A region need not have a key for every device. */
static bool may_access(mca_btl_ib_endpoint_t *origin, const mca_btl_ib_control_t *ask,
                       uint64_t size, int access)
{
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        const mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        if (BTL_IB_KEYLESS != device->key
            && mca_btl_ib_key_allows(device->context, ask->rkeys[device->key], ask->address, size,
                                     access)) {
            return true;
        }
    }
    mca_btl_ib_fault(origin->peer, NULL, "failed in a transfer with",
                     (mca_btl_ib_cause_t){"it reached outside registered memory", 0},
                     BTL_IB_CURE_BUFFER);
    return false;
}

static void serve_put(mca_btl_ib_endpoint_t *origin, const mca_btl_ib_control_t *ask,
                      const char *data, size_t size)
{
    if (!may_access(origin, ask, size, IBV_ACCESS_REMOTE_WRITE)) {
        return;
    }
    mca_btl_ib_copy_once((void *) (uintptr_t) ask->address, data, size);
    if (ask->is_last) {
        mca_btl_ib_send_control(origin, BTL_IB_TAG_ASK,
                                &(mca_btl_ib_control_t){.kind = BTL_IB_ANSWER, .id = ask->id});
    }
}

static void serve_get(mca_btl_ib_endpoint_t *origin, const mca_btl_ib_control_t *ask)
{
    if (may_access(origin, ask, ask->operand, IBV_ACCESS_REMOTE_READ)) {
        mca_btl_ib_send_data(origin, (mca_btl_ib_control_t){.kind = BTL_IB_ANSWER, .id = ask->id},
                             (const char *) (uintptr_t) ask->address, ask->operand);
    }
}

void mca_btl_ib_on_ask_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) tag;
    const mca_btl_ib_control_t *control = message;
    const char *data = (const char *) (control + 1);
    if (size < sizeof(*control)
        || (size > sizeof(*control) && BTL_IB_ASK_PUT != control->kind
            && BTL_IB_ANSWER != control->kind)) {
        mca_btl_ib_reject(from, "a control message of the wrong size");
        return;
    }
    size -= sizeof(*control);
    if (BTL_IB_ASK_ADD == control->kind || BTL_IB_ASK_SWAP == control->kind) {
        serve_atomic(from, control);
    } else if (BTL_IB_ASK_PUT == control->kind) {
        serve_put(from, control, data, size);
    } else if (BTL_IB_ASK_GET == control->kind && control->operand <= BTL_IB_LONGEST_ASK) {
        serve_get(from, control);
    } else if (BTL_IB_ANSWER != control->kind) {
        mca_btl_ib_reject(from, "a control message of unknown kind");
    } else if (NULL != from->rdma
               && mca_btl_ib_on_answer(from, &from->rdma->asked, control, data, size)) {
        mca_btl_ib_lanes_resume(from);
    } else {
        mca_btl_ib_reject(from, "the result of an operation that was never asked");
    }
}
