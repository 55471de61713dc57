#include "btl_ib/messages/btl_ib_deliver.h"

#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/connect/btl_ib_fault.h"

#include <sys/queue.h>

typedef struct held {
    STAILQ_ENTRY(held) next;
    mca_btl_ib_endpoint_t *endpoint;
    uint32_t size;
    uint8_t tag;
    _Alignas(8) char message[];
} held_t;

/* What is left of a packed packet. */
typedef struct {
    mca_btl_ib_endpoint_t *endpoint;
    mca_btl_ib_traffic_t *traffic;
    char *at;
    const char *end;
} parts_t;

mca_btl_ib_delivery_t mca_btl_ib_delivery;
static mca_btl_ib_delivery_t *const delivery = &mca_btl_ib_delivery;
static bool in_background[256];
static STAILQ_HEAD(, held) held = STAILQ_HEAD_INITIALIZER(held);
static parts_t *unpacking;

static void reject_tag(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) tag, (void) message, (void) size;
    mca_btl_ib_reject(from, "a tag that nothing receives");
}

void mca_btl_ib_set_handler(uint8_t tag, mca_btl_ib_handler_t *handler, bool background)
{
    delivery->handlers[tag] = handler;
    in_background[tag] = background;
}

void mca_btl_ib_delivery_open(void)
{
    delivery->diverted = 0;
    for (int tag = 0; tag <= UINT8_MAX; ++tag) {
        /* Not in the background, so that its component still has time to set a handler. */
        mca_btl_ib_set_handler(tag, reject_tag, false);
    }
}

static held_t *take_held(void)
{
    held_t *first = STAILQ_FIRST(&held);
    if (NULL != first) {
        STAILQ_REMOVE_HEAD(&held, next);
        delivery->held_bytes -= sizeof(*first) + first->size;
    }
    if (STAILQ_EMPTY(&held)) {
        delivery->diverted &= ~BTL_IB_HOLDING;
        mca_btl_ib_due &= ~BTL_IB_DUE_HELD_MESSAGES;
    }
    return first;
}

void mca_btl_ib_delivery_close(void)
{
    for (held_t *first; NULL != (first = take_held());) {
        free(first);
    }
    delivery->diverted |= BTL_IB_CLOSING;
}

int mca_btl_ib_deliver_held(void)
{
    int count = 0;
    for (held_t *first; NULL != (first = take_held()); ++count) {
        delivery->handlers[first->tag](first->endpoint, first->tag, first->message, first->size);
        free(first);
    }
    return count;
}

static void hold(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic, uint8_t tag,
                 char *message, size_t size)
{
    if (delivery->diverted & BTL_IB_CLOSING) {
        return;
    }
    if (in_background[tag]) {
        delivery->handlers[tag](endpoint, tag, message, size);
        return;
    }
    held_t *copy = malloc(sizeof(*copy) + size);
    if (NULL == copy) {
        mca_btl_ib_fault_of_malloc();
        return;
    }
    *copy = (held_t){.endpoint = endpoint, .size = size, .tag = tag};
    memcpy(copy->message, message, size);
    traffic->copied_bytes += size;
    STAILQ_INSERT_TAIL(&held, copy, next);
    delivery->held_bytes += sizeof(*copy) + size;
    delivery->diverted |= BTL_IB_HOLDING;
    mca_btl_ib_due |= BTL_IB_DUE_HELD_MESSAGES;
}

/* Returns NULL after the last. */
BTL_IB_INLINE char *next_part(parts_t *parts, mca_btl_ib_part_t *part)
{
    if (parts->at == parts->end) {
        return NULL;
    }
    char *message = mca_btl_ib_part_read(&parts->at, parts->end, part);
    if (OPAL_UNLIKELY(NULL == message)) {
        parts->end = parts->at;
        mca_btl_ib_reject(parts->endpoint, "a message that overruns its packet");
        return NULL;
    }
    ++parts->traffic->receive_messages;
    parts->traffic->receive_bytes += part->length;
    return message;
}

bool mca_btl_ib_would_hold(mca_btl_ib_header_t *packet, size_t length)
{
    if (!(packet->flags & BTL_IB_PACKED)) {
        return !in_background[packet->tag];
    }
    mca_btl_ib_part_t part;
    for (char *at = (char *) (packet + 1);
         NULL != mca_btl_ib_part_read(&at, (char *) packet + length, &part);) {
        if (!in_background[part.tag]) {
            return true;
        }
    }
    return false;
}

static void hold_parts(parts_t *parts)
{
    mca_btl_ib_part_t part;
    for (char *message; NULL != (message = next_part(parts, &part));) {
        hold(parts->endpoint, parts->traffic, part.tag, message, part.length);
    }
}

/* A later packet must not overtake the rest of one whose handler has released the lock. */
static void take_over_unpacking(void)
{
    parts_t *parts = unpacking;
    unpacking = NULL;
    delivery->diverted &= ~BTL_IB_UNPACKING;
    if (NULL != parts) {
        hold_parts(parts);
    }
}

void mca_btl_ib_divert(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic, uint8_t tag,
                       char *message, size_t size)
{
    take_over_unpacking();
    hold(endpoint, traffic, tag, message, size);
}

void mca_btl_ib_deliver_packed(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_traffic_t *traffic,
                               char *parts, const char *end)
{
    parts_t rest = {endpoint, traffic, parts, end};
    if (OPAL_UNLIKELY(0 != delivery->diverted)) {
        take_over_unpacking();
        hold_parts(&rest);
        return;
    }
    unpacking = &rest;
    delivery->diverted = BTL_IB_UNPACKING;
    mca_btl_ib_part_t part;
    for (char *message; NULL != (message = next_part(&rest, &part));) {
        delivery->handlers[part.tag](endpoint, part.tag, message, part.length);
    }
    /* Another thread may have taken over, and be in a packet of its own by now. */
    unpacking = &rest == unpacking ? NULL : unpacking;
    if (NULL == unpacking) {
        delivery->diverted &= ~BTL_IB_UNPACKING;
    }
}

bool mca_btl_ib_control_read(mca_btl_ib_endpoint_t *from, const void *message, size_t size,
                             mca_btl_ib_control_t *control)
{
    if (sizeof(*control) != size) {
        mca_btl_ib_reject(from, "a control message of the wrong size");
        return false;
    }
    memcpy(control, message, sizeof(*control));
    return true;
}
