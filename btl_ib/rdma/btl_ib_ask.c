#include "btl_ib/rdma/btl_ib_ask.h"

#include "btl_ib/messages/btl_ib_endpoint.h"

#include <sys/param.h>

static size_t cost_of(const mca_btl_ib_segment_t *segment)
{
    return MAX(segment->length, 1024);
}

void mca_btl_ib_send_data(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_control_t control,
                          const char *data, size_t size)
{
    /* A multiple of a word, so that no aligned one is written in two parts. */
    size_t most = (mca_btl_ib_max_message(endpoint) - sizeof(control)) / 16 * 16;
    for (size_t length; size > 0; data += length, control.address += length, size -= length) {
        mca_btl_ib_message_t *message = mca_btl_ib_message_alloc(endpoint, sizeof(control));
        if (NULL == message) {
            return;
        }
        length = MIN(size, most);
        control.is_last = length == size;
        memcpy(message->data, &control, sizeof(control));
        message->tail = data;
        message->tail_size = length;
        (void) mca_btl_ib_send(endpoint, message, BTL_IB_TAG_ASK, 0);
    }
}

static uint8_t kind_of(enum ibv_wr_opcode opcode)
{
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
        return BTL_IB_ASK_PUT;
    case IBV_WR_RDMA_READ:
        return BTL_IB_ASK_GET;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return BTL_IB_ASK_ADD;
    default:
        return BTL_IB_ASK_SWAP;
    }
}

void mca_btl_ib_ask(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_asked_t *asked,
                    mca_btl_ib_segment_t *segment)
{
    mca_btl_ib_control_t request
        = {.kind = kind_of(segment->opcode), .id = ++asked->last_id, .address = segment->remote};
    memcpy(request.rkeys, segment->keys.rkeys, sizeof(request.rkeys));
    if (mca_btl_ib_is_atomic(segment)) {
        request.operand = segment->operand;
        request.compare = segment->compare;
    } else {
        request.operand = segment->length;
    }
    segment->id = request.id;
    segment->received = 0;
    asked->bytes += cost_of(segment);
    endpoint->ud.is_owed_answers = true;
    TAILQ_INSERT_TAIL(&asked->segments, segment, link);
    if (BTL_IB_ASK_PUT == request.kind) {
        mca_btl_ib_send_data(endpoint, request, segment->local, segment->length);
    } else {
        mca_btl_ib_send_control(endpoint, BTL_IB_TAG_ASK, &request);
    }
    mca_btl_ib_solicit(endpoint);
}

static bool take_data(mca_btl_ib_segment_t *segment, uint64_t offset, const char *data, size_t size)
{
    if (offset != segment->received || size > segment->length - segment->received) {
        return false;
    }
    mca_btl_ib_copy((char *) segment->local + offset, data, size);
    segment->received += size;
    return true;
}

bool mca_btl_ib_on_answer(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_asked_t *asked,
                          const mca_btl_ib_control_t *answer, const char *data, size_t size)
{
    mca_btl_ib_segment_t *segment = TAILQ_FIRST(&asked->segments);
    while (NULL != segment && answer->id != segment->id) {
        segment = TAILQ_NEXT(segment, link);
    }
    if (NULL == segment) {
        return false;
    }
    if (IBV_WR_RDMA_READ == segment->opcode) {
        if (!take_data(segment, answer->address, data, size)) {
            return false;
        }
        if (segment->received < segment->length) {
            return true;
        }
    } else if (mca_btl_ib_is_atomic(segment)) {
        mca_btl_ib_count_atomic(endpoint);
        if (NULL != segment->local) {
            memcpy(segment->local, &answer->operand, sizeof(answer->operand));
        }
    }
    asked->bytes -= cost_of(segment);
    endpoint->ud.is_owed_answers = asked->bytes > 0;
    TAILQ_REMOVE(&asked->segments, segment, link);
    mca_btl_ib_segment_finish(segment);
    return true;
}

void mca_btl_ib_count_atomic(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_traffic_t *traffic = endpoint->sender.traffic;
    /* Before the first connection, the peer has no port yet. */
    ++(NULL != traffic ? traffic : &mca_btl_ib_fabric.ports[0].traffic)->atomics;
}
