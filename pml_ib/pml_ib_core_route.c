#include "pml_ib/pml_ib_core_route.h"

/* Below this, a copy takes no more memory than a reference to the program's buffer. */
enum {
    SMALLEST_REFERENCE = 256
};

/* What a message in the backlog belongs to. */
typedef struct {
    mca_pml_ib_request_t *request;
    size_t data_size;
} waiting_t;

/* A message fails only when the job is about to end, or MPI has. */
static bool is_in_vain(const mca_btl_ib_completion_t *completion)
{
    return completion->failed || mca_pml_ib.is_closed;
}

static void on_batch_posted(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_message_t *batch = (mca_btl_ib_message_t *) completion;
    mca_pml_ib_request_t *request = *(mca_pml_ib_request_t **) (void *) batch->user;
    for (request = is_in_vain(completion) ? NULL : request; NULL != request;
         request = request->next_waiting) {
        mca_pml_ib_complete(request);
    }
    mca_pml_ib.core.message_free(batch);
    mca_pml_ib_settle();
}

mca_btl_ib_message_t *mca_pml_ib_start_batch(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_message_t *batch
        = mca_pml_ib_check_allocation(mca_pml_ib.core.batch_start(endpoint));
    batch->completion.done = on_batch_posted;
    *(mca_pml_ib_request_t **) (void *) batch->user = NULL;
    return batch;
}

/* Frees the message. The request is NULL if nothing is to follow. */
static waiting_t take_posted(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_message_t *message = (mca_btl_ib_message_t *) completion;
    waiting_t waiting
        = is_in_vain(completion) ? (waiting_t){0} : *(waiting_t *) (void *) message->user;
    mca_pml_ib.core.message_free(message);
    return waiting;
}

static void on_message_posted(mca_btl_ib_completion_t *completion)
{
    waiting_t waiting = take_posted(completion);
    if (NULL != waiting.request) {
        waiting.request->peer->waiting_bytes -= waiting.data_size;
        mca_pml_ib_finish_step(waiting.request);
        mca_pml_ib_settle();
    }
}

static void on_fragment_posted(mca_btl_ib_completion_t *completion)
{
    mca_pml_ib_request_t *request = take_posted(completion).request;
    if (NULL != request) {
        --request->peer->fragments;
        mca_pml_ib_core_stream(request->peer);
        mca_pml_ib_finish_step(request);
        mca_pml_ib_settle();
    }
}

/* A message for the backlog, with room for a header, and with up to *size bytes of the buffer. */
static mca_btl_ib_message_t *new_message(mca_pml_ib_request_t *request, size_t header_size,
                                         size_t offset, size_t *size)
{
    bool by_reference = !request->needs_convertor && *size >= SMALLEST_REFERENCE;
    mca_btl_ib_message_t *message = mca_pml_ib_check_allocation(mca_pml_ib.core.message_alloc(
        request->peer->endpoint, header_size + (by_reference ? 0 : *size)));
    if (by_reference) {
        message->tail = request->data + offset;
        message->tail_size = *size;
    } else {
        *size = mca_pml_ib_pack(request, offset, message->data + header_size, *size);
        message->size = header_size + *size;
    }
    *(waiting_t *) (void *) message->user = (waiting_t){request, *size};
    return message;
}

/* Returns true if `done` will be called, and then the request has a step for it. */
static bool send_and_wait(mca_pml_ib_request_t *request, mca_btl_ib_message_t *message,
                          mca_pml_ib_kind_t kind, void (*done)(mca_btl_ib_completion_t *))
{
    message->completion.done = done;
    if (mca_pml_ib.core.send(request->peer->endpoint, message, BTL_IB_MATCHING_TAGS + kind, 0)) {
        mca_pml_ib.core.message_free(message);
        return false;
    }
    ++request->steps;
    return true;
}

void mca_pml_ib_core_send(mca_pml_ib_request_t *request)
{
    mca_pml_ib_peer_t *peer = request->peer;
    mca_pml_ib_kind_t kind = request->out.kind;
    size_t header_size = request->out.header_size, data_size = request->out.data_size;
    size_t size = header_size + data_size;
    char *room = mca_btl_ib_reserve(&mca_pml_ib.core, peer->endpoint, size);
    bool goes_now = NULL != room;
    if (!goes_now && PML_IB_EAGER == kind && size <= BTL_IB_LONGEST_IN_BATCH) {
        mca_btl_ib_message_t *batch = mca_btl_ib_open_batch(peer->endpoint, size);
        room = mca_pml_ib_join_batch(
            request, NULL != batch ? batch : mca_pml_ib_start_batch(peer->endpoint), size);
        ++request->steps;
    }
    if (NULL != room) {
        memcpy(room, request->out.header, header_size);
        (void) mca_pml_ib_pack(request, 0, room + header_size, data_size);
        if (goes_now) {
            mca_pml_ib.core.commit(peer->endpoint, BTL_IB_MATCHING_TAGS + kind, size);
        }
        return;
    }
    mca_btl_ib_message_t *message = new_message(request, header_size, 0, &data_size);
    memcpy(message->data, request->out.header, header_size);
    if (kind > PML_IB_OFFER) {
        /* The sender waits for these, and a receive does not wait for them to leave. */
        unsigned flags = BTL_IB_URGENT | (kind <= PML_IB_RESUME ? BTL_IB_DISPENSABLE : 0);
        (void) mca_pml_ib.core.send(peer->endpoint, message, BTL_IB_MATCHING_TAGS + kind, flags);
    } else if (send_and_wait(request, message, kind, on_message_posted)) {
        peer->waiting_bytes += data_size;
    }
}

/* Returns how much of the buffer has gone into it. */
static size_t send_fragment(mca_pml_ib_request_t *request)
{
    mca_pml_ib_peer_t *peer = request->peer;
    mca_pml_ib_fragment_t fragment = {.receive_id = request->peer_id, .offset = request->moved};
    size_t length = mca_pml_ib_fragment_length(request, peer->longest_message - sizeof(fragment));
    char *room = mca_btl_ib_reserve(&mca_pml_ib.core, peer->endpoint, sizeof(fragment) + length);
    if (NULL != room) {
        char *data = room + sizeof(fragment);
        fragment.length = mca_pml_ib_pack(request, request->moved, data, length);
        memset(data + fragment.length, 0, length - fragment.length);
        memcpy(room, &fragment, sizeof(fragment));
        mca_pml_ib.core.commit(peer->endpoint, BTL_IB_MATCHING_TAGS + PML_IB_DATA,
                               sizeof(fragment) + length);
        return fragment.length;
    }
    mca_btl_ib_message_t *message = new_message(request, sizeof(fragment), request->moved, &length);
    fragment.length = length;
    memcpy(message->data, &fragment, sizeof(fragment));
    peer->fragments += send_and_wait(request, message, PML_IB_DATA, on_fragment_posted);
    return length;
}

/* One fragment waits in the backlog, and its completion says that there is room again. */
void mca_pml_ib_core_stream(mca_pml_ib_peer_t *peer)
{
    for (mca_pml_ib_request_t *request;
         0 == peer->fragments && NULL != (request = STAILQ_FIRST(&peer->streams));) {
        request->moved += send_fragment(request);
        if (request->moved == request->wanted) {
            STAILQ_REMOVE_HEAD(&peer->streams, in_streams);
            mca_pml_ib_finish_step(request);
        }
    }
}
