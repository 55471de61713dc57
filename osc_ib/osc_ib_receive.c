#include "osc_ib/osc_ib_receive.h"

#include "osc_ib/osc_ib_apply.h"
#include "osc_ib/osc_ib_dynamic.h"
#include "osc_ib/osc_ib_landing.h"
#include "osc_ib/osc_ib_peer.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_queue.h"
#include "osc_ib/osc_ib_send.h"

#include <sys/param.h>

const mca_btl_ib_endpoint_t *mca_osc_ib_rejected;
static const char misfit[] = "a message that does not fit the state of its window";

BTL_IB_INLINE mca_osc_ib_outgoing_t begin_reply(mca_osc_ib_peer_t *origin, size_t size)
{
    unsigned flags = origin->was_out_of_range ? OSC_IB_OUT_OF_RANGE : 0;
    origin->was_out_of_range = false;
    return mca_osc_ib_begin(origin, OSC_IB_REPLY, flags, size);
}

static void reply_with(mca_osc_ib_peer_t *origin, const void *data, size_t size)
{
    mca_osc_ib_outgoing_t reply = begin_reply(origin, size);
    if (size > 0) {
        memcpy(reply.header + 1, data, size);
    }
    mca_osc_ib_send(origin, &reply, OSC_IB_ANSWER_TAG);
}

static bool is_inside(const mca_osc_ib_window_t *window, const mca_osc_ib_update_t *update)
{
    if (window->is_dynamic) {
        return mca_osc_ib_is_attached(window, update->runs, update->run_count);
    }
    for (unsigned i = 0; i < update->run_count; ++i) {
        mca_osc_ib_range_t range;
        if (!mca_osc_ib_run_range(&update->runs[i], &range)
            || range.end > window->self->part->size) {
            return false;
        }
    }
    return true;
}

/* Returns what is wrong with the update, or NULL. A fetch is answered here. */
BTL_IB_INLINE const char *carry_out(mca_osc_ib_peer_t *origin, const mca_osc_ib_update_t *update,
                                    const char *operand, bool fetches)
{
    mca_osc_ib_window_t *window = origin->window;
    if (0 == update->size || !mca_osc_ib_can_apply(update->op, update->type, update->size)) {
        return "an access to a window that cannot be carried out";
    }
    if (OPAL_UNLIKELY(!is_inside(window, update))) {
        /* Only in a dynamic window can the origin not know better. */
        if (!window->is_dynamic) {
            return "an access outside its window";
        }
        origin->was_out_of_range = true;
        if (fetches) {
            reply_with(origin, NULL, 0);
        }
    } else if (fetches) {
        mca_osc_ib_outgoing_t reply = begin_reply(origin, update->size);
        mca_osc_ib_apply(window->locks, window->base, update, operand, (char *) (reply.header + 1));
        mca_osc_ib_send(origin, &reply, OSC_IB_ANSWER_TAG);
    } else {
        mca_osc_ib_apply(window->locks, window->base, update, operand, NULL);
    }
    return NULL;
}

static const char *on_access(mca_osc_ib_peer_t *origin, const mca_osc_ib_header_t *header,
                             size_t length)
{
    const mca_osc_ib_update_t update
        = {header->op, header->type, header->run_count, mca_osc_ib_runs_of(header),
           mca_osc_ib_access_size(header, length, origin->longest_message - sizeof(*header))};
    const char *operand = (const char *) (update.runs + (0 != update.size ? update.run_count : 0));
    const char *objection = carry_out(origin, &update, operand, header->flags & OSC_IB_FETCHES);
    if (NULL == objection && (header->flags & OSC_IB_WANTS_REPLY)) {
        reply_with(origin, NULL, 0);
    }
    return objection;
}

static const char *on_landed(mca_osc_ib_peer_t *origin, const mca_osc_ib_header_t *header)
{
    const mca_osc_ib_landed_t *landed = (const void *) (header + 1);
    const char *operand = mca_osc_ib_landed_at(origin, landed, header->flags & OSC_IB_RETURNS);
    const char *objection = NULL == operand || OSC_IB_SWAP == header->op ? misfit : NULL;
    for (size_t done = 0, size; NULL == objection && done < landed->size; done += size) {
        size = MIN(landed->size - done, OSC_IB_LONGEST_MESSAGE);
        const mca_osc_ib_run_t run = {landed->offset + done, size, 1, 0};
        const mca_osc_ib_update_t update = {header->op, header->type, 1, &run, size};
        objection = carry_out(origin, &update, operand + done, false);
    }
    if (NULL == objection) {
        reply_with(origin, NULL, 0);
    }
    return objection;
}

static void on_find_keys(mca_osc_ib_peer_t *origin, const mca_osc_ib_range_t *range)
{
    mca_btl_ib_keys_t none;
    memset(&none, 0xff, sizeof(none));
    const mca_btl_ib_keys_t *keys = mca_osc_ib_keys_for(origin->window, *range);
    reply_with(origin, NULL != keys ? keys : &none, sizeof(none));
}

/* Returns false if the message does not fit the state that it finds. */
static bool on_control(mca_osc_ib_peer_t *peer, const mca_osc_ib_header_t *header)
{
    switch (header->kind) {
    case OSC_IB_FLUSH:
        reply_with(peer, NULL, 0);
        return true;
    case OSC_IB_BORROW: {
        const mca_osc_ib_loan_t loan = mca_osc_ib_lend_area(peer);
        reply_with(peer, &loan, sizeof(loan));
        return true;
    }
    case OSC_IB_LOCK:
        return mca_osc_ib_queue_join(peer, header->flags & OSC_IB_EXCLUSIVE);
    case OSC_IB_OVERTAKE:
        mca_osc_ib_queue_overtake(peer, header->op);
        return true;
    case OSC_IB_UNLOCK:
        return mca_osc_ib_queue_release(peer);
    case OSC_IB_POST:
        ++peer->posts;
        return true;
    case OSC_IB_COMPLETE:
        --peer->window->awaited_completes;
        return true;
    case OSC_IB_GRANT: {
        bool was_requested = OSC_IB_REQUESTED == peer->lock;
        peer->lock = was_requested ? OSC_IB_LOCKED : peer->lock;
        return was_requested;
    }
    default:
        return false;
    }
}

/* Returns what is wrong with the message, or NULL. */
static const char *handle(mca_btl_ib_endpoint_t *from, uint8_t tag,
                          const mca_osc_ib_header_t *header, size_t length)
{
    mca_osc_ib_window_t *window;
    if (length < sizeof(*header) || header->window >= mca_osc_ib_window_slots
        || NULL == (window = mca_osc_ib_windows[header->window]) || NULL == window->self
        || header->rank >= (uint32_t) window->size) {
        return "a message for no window";
    }
    if (OPAL_UNLIKELY(window->is_closed)) {
        return NULL;
    }
    mca_osc_ib_peer_t *peer = window->peers[header->rank];
    if (OPAL_UNLIKELY(NULL == peer)) {
        peer = mca_osc_ib_peer_add(window, (int) header->rank, from);
    }
    size_t size = length - sizeof(*header);
    if (OSC_IB_ACCESS == header->kind) {
        return on_access(peer, header, length);
    }
    if (OSC_IB_LANDED == header->kind) {
        return sizeof(mca_osc_ib_landed_t) == size ? on_landed(peer, header) : misfit;
    }
    bool fits;
    if (OSC_IB_REPLY == header->kind) {
        fits = OSC_IB_REQUEST_TAG != tag && mca_osc_ib_on_reply(peer, header, size);
    } else if (OSC_IB_FIND_KEYS != header->kind) {
        fits = 0 == size && on_control(peer, header);
    } else if ((fits = sizeof(mca_osc_ib_range_t) == size)) {
        on_find_keys(peer, (const void *) (header + 1));
    }
    return fits ? NULL : misfit;
}

void mca_osc_ib_on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    /* The replies to its later requests would be taken for that to the malformed one. */
    if (OPAL_UNLIKELY(from == mca_osc_ib_rejected) && NULL != from) {
        return;
    }
    const char *objection = handle(from, tag, message, size);
    if (OPAL_LIKELY(NULL == objection)) {
        return;
    }
    if (NULL == from) {
        mca_btl_ib_give_up("got a malformed message for a window; the hosts may have different "
                           "builds of ib.");
    }
    mca_osc_ib_rejected = from;
    mca_osc_ib_core.reject(from, objection);
}
