#include "pml_ib/pml_ib_rendezvous.h"

#include "pml_ib/pml_ib_btl_route.h"
#include "pml_ib/pml_ib_core_route.h"

void mca_pml_ib_transmit(mca_pml_ib_request_t *request)
{
    (NULL != request->peer->endpoint ? mca_pml_ib_core_send : mca_pml_ib_btl_send)(request);
}

static void add_to_header(mca_pml_ib_request_t *request, const void *bytes, size_t size)
{
    memcpy(request->out.header + request->out.header_size, bytes, size);
    request->out.header_size += size;
}

/* Whether both ends have a BTL that copies from one process to the other, as shared memory does. */
static bool btl_can_read(const mca_pml_ib_peer_t *peer, size_t size)
{
    const mca_btl_base_module_t *btl = peer->btl->btl;
    return peer->is_local && (btl->btl_flags & MCA_BTL_FLAGS_GET) && size <= btl->btl_get_limit
           && btl->btl_get_alignment <= 1
           && btl->btl_registration_handle_size <= PML_IB_LONGEST_KEYS;
}

/* Lets the peer's route at the first `size` bytes, as far as `access` says. Pinning can take long,
 * so it releases the lock. The flags of the core and of a BTL are the same. */
static bool expose(mca_pml_ib_request_t *request, size_t size, unsigned access)
{
    mca_pml_ib_peer_t *peer = request->peer;
    if (request->needs_convertor || (NULL == peer->endpoint && !btl_can_read(peer, size))) {
        return false;
    }
    if (NULL == peer->endpoint && NULL == peer->btl->btl->btl_register_mem) {
        return true;
    }
    PML_IB_UNLOCK();
    if (NULL != peer->endpoint) {
        request->region = mca_pml_ib.core.register_memory(request->data, size, access);
    } else {
        mca_bml_base_register_mem(peer->btl, request->data, size, access, &request->handle);
        request->holds_more = true;
    }
    PML_IB_LOCK();
    return NULL != request->region || NULL != request->handle;
}

static void unpin(mca_pml_ib_request_t *request)
{
    if (NULL != request->region) {
        mca_pml_ib.core.deregister(request->region);
        request->region = NULL;
    }
}

/* The sender */

void mca_pml_ib_offer(mca_pml_ib_request_t *request, bool with_data)
{
    bool is_exposed = request->size > request->peer->eager_limit
                      && expose(request, request->size, BTL_IB_REMOTE_READ);
    const mca_pml_ib_offer_t offer = {.size = request->size,
                                      .address = is_exposed ? (uintptr_t) request->data : 0,
                                      .send_id = request->id,
                                      .by_core = NULL != request->region};
    add_to_header(request, &offer, sizeof(offer));
    if (NULL != request->region) {
        add_to_header(request, &request->region->keys, sizeof(request->region->keys));
    } else if (NULL != request->handle) {
        add_to_header(request, request->handle,
                      request->peer->btl->btl->btl_registration_handle_size);
    }
    request->out.kind = PML_IB_OFFER;
    request->out.data_size = with_data ? request->size : 0;
    request->awaits = PML_IB_REPLY;
    mca_pml_ib_transmit(request);
}

bool mca_pml_ib_on_reply(mca_pml_ib_kind_t kind, const mca_pml_ib_reply_t *reply)
{
    mca_pml_ib_request_t *request = mca_pml_ib_request_find(reply->send_id);
    if (NULL == request || PML_IB_REPLY != request->awaits
        || (PML_IB_CLEAR == kind && (0 == reply->size || reply->size > request->size))) {
        return false;
    }
    request->awaits = PML_IB_NOTHING;
    unpin(request);
    if (PML_IB_DONE == kind) {
        mca_pml_ib_finish_step(request);
        return true;
    }
    mca_pml_ib_peer_t *peer = request->peer;
    request->peer_id = reply->receive_id;
    request->remote = reply->address;
    request->wanted = reply->size;
    request->moved = 0;
    STAILQ_INSERT_TAIL(&peer->streams, request, in_streams);
    (NULL != peer->endpoint ? mca_pml_ib_core_stream : mca_pml_ib_btl_stream)(peer);
    return true;
}

/* The receiver */

/* Releases the lock the first time. */
static void need_route(mca_pml_ib_peer_t *peer)
{
    if (NULL == peer->btl && !mca_pml_ib_find_route(peer)) {
        mca_btl_ib_give_up(
            "cannot reply to rank %d of its communicator, which no BTL reaches. Give "
            "btl the same value on every host.",
            peer->rank);
    }
}

static void reply(mca_pml_ib_request_t *request, mca_pml_ib_kind_t kind)
{
    bool takes_puts = NULL == request->peer->endpoint && !request->needs_convertor;
    const mca_pml_ib_reply_t message = {.send_id = request->peer_id,
                                        .receive_id = request->id,
                                        .size = request->wanted,
                                        .address = takes_puts ? (uintptr_t) request->data : 0};
    request->out.kind = kind;
    request->out.header_size = request->out.data_size = 0;
    add_to_header(request, &message, sizeof(message));
    mca_pml_ib_transmit(request);
}

static void finish_receiving(mca_pml_ib_request_t *request)
{
    unpin(request);
    reply(request, PML_IB_DONE);
    mca_pml_ib_finish_step(request);
}

static void ask_for_fragments(mca_pml_ib_request_t *request)
{
    request->awaits = PML_IB_FRAGMENTS;
    reply(request, PML_IB_CLEAR);
}

/* A get fails only when the job is about to end, or MPI has. */
static void on_core_read(mca_btl_ib_completion_t *completion)
{
    if (!completion->failed && !mca_pml_ib.is_closed) {
        finish_receiving(PML_IB_OWNER(completion, mca_pml_ib_request_t, completion));
        mca_pml_ib_settle();
    }
}

static void on_btl_read(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                        void *local, mca_btl_base_registration_handle_t *handle, void *request,
                        void *unused, int error)
{
    (void) btl, (void) endpoint, (void) local, (void) handle, (void) unused;
    PML_IB_LOCK();
    (OPAL_SUCCESS == error ? finish_receiving : ask_for_fragments)(request);
    mca_pml_ib_leave();
}

/* Until its reply, a receive keeps the offer and its keys in `out`. */
static bool start_read(mca_pml_ib_request_t *request)
{
    const mca_pml_ib_offer_t *offer = (void *) request->out.header;
    void *keys = request->out.header + sizeof(*offer);
    mca_pml_ib_peer_t *peer = request->peer;
    bool by_core = NULL != peer->endpoint;
    size_t keys_size = by_core ? sizeof(mca_btl_ib_keys_t)
                               : (NULL != peer->btl->btl->btl_register_mem)
                                     * peer->btl->btl->btl_registration_handle_size;
    if (0 == offer->address || by_core != offer->by_core
        || sizeof(*offer) + keys_size != request->out.header_size
        || !expose(request, request->wanted, BTL_IB_LOCAL_WRITE)) {
        return false;
    }
    if (by_core) {
        request->completion = (mca_btl_ib_completion_t){.done = on_core_read};
        mca_pml_ib.core.get(&(mca_btl_ib_operation_t){peer->endpoint, request->data,
                                                      request->region, offer->address, keys,
                                                      &request->completion},
                            request->wanted);
        return true;
    }
    mca_btl_base_module_t *btl = peer->btl->btl;
    PML_IB_UNLOCK();
    int result
        = btl->btl_get(btl, peer->btl->btl_endpoint, request->data, offer->address, request->handle,
                       keys, request->wanted, 0, MCA_BTL_NO_ORDER, on_btl_read, request, NULL);
    PML_IB_LOCK();
    return OPAL_SUCCESS == result;
}

static void fetch(mca_pml_ib_task_t *task)
{
    mca_pml_ib_request_t *request = PML_IB_OWNER(task, mca_pml_ib_request_t, task);
    need_route(request->peer);
    if (request->moved == request->wanted) {
        finish_receiving(request);
    } else if (!start_read(request)) {
        ask_for_fragments(request);
    }
}

void mca_pml_ib_take_offer(mca_pml_ib_request_t *request, mca_pml_ib_peer_t *peer, int tag,
                           const mca_pml_ib_offer_t *offer, const char *rest, size_t rest_size)
{
    request->peer = peer;
    request->peer_id = offer->send_id;
    request->wanted = mca_pml_ib_accept(request, peer->rank, tag, offer->size);
    request->moved = request->out.header_size = 0;
    add_to_header(request, offer, sizeof(*offer));
    if (0 != offer->address) {
        add_to_header(request, rest, rest_size);
    } else if (rest_size == offer->size) {
        mca_pml_ib_unpack(request, 0, rest, request->wanted);
        request->moved = request->wanted;
    }
    mca_pml_ib_add_task(&request->task, fetch);
}

bool mca_pml_ib_on_fragment(const mca_pml_ib_fragment_t *fragment, const char *data)
{
    mca_pml_ib_request_t *request = mca_pml_ib_request_find(fragment->receive_id);
    if (NULL == request || PML_IB_FRAGMENTS != request->awaits || 0 == fragment->length
        || fragment->length > request->wanted - request->moved
        || fragment->offset > request->wanted - fragment->length) {
        return false;
    }
    if (NULL != data) {
        mca_pml_ib_unpack(request, fragment->offset, data, fragment->length);
    }
    request->moved += fragment->length;
    if (request->moved == request->wanted) {
        request->awaits = PML_IB_NOTHING;
        mca_pml_ib_finish_step(request);
    }
    return true;
}

static void tell_of_pause(mca_pml_ib_task_t *task)
{
    mca_pml_ib_request_t *request = PML_IB_OWNER(task, mca_pml_ib_request_t, task);
    need_route(request->peer);
    request->out.kind = request->peer->was_told_to_pause ? PML_IB_PAUSE : PML_IB_RESUME;
    request->out.header_size
        = mca_pml_ib_write_envelope(request->peer->comm, 0, request->out.header);
    request->out.data_size = 0;
    mca_pml_ib_transmit(request);
    mca_pml_ib_finish_step(request);
}

void mca_pml_ib_tell_of_pause(mca_pml_ib_peer_t *peer)
{
    mca_pml_ib_request_t *request = mca_pml_ib_request_new(peer->comm->ompi);
    request->peer = peer;
    mca_pml_ib_request_start(request);
    --request->holders; /* the program never sees it */
    mca_pml_ib_add_task(&request->task, tell_of_pause);
}
