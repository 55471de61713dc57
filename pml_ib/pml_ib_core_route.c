#include "pml_ib/pml_ib_core_route.h"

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
        = mca_btl_ib_check_allocation(mca_pml_ib.core.batch_start(endpoint));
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
    bool by_reference = !request->needs_convertor && *size >= BTL_IB_SHORTEST_TAIL;
    mca_btl_ib_message_t *message = mca_btl_ib_check_allocation(mca_pml_ib.core.message_alloc(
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

static void write_out(mca_pml_ib_request_t *request, size_t offset, char *room)
{
    memcpy(room, request->out.header, request->out.header_size);
    (void) mca_pml_ib_pack(request, offset, room + request->out.header_size,
                           request->out.data_size);
}

/* These two take the data of `out` from this offset of the buffer. */
BTL_IB_INLINE bool send_at_once(mca_pml_ib_request_t *request, size_t offset)
{
    mca_btl_ib_endpoint_t *endpoint = request->peer->endpoint;
    size_t size = request->out.header_size + request->out.data_size;
    char *room = mca_btl_ib_reserve(&mca_pml_ib.core, endpoint, size);
    if (NULL != room) {
        write_out(request, offset, room);
        mca_pml_ib.core.commit(endpoint, BTL_IB_MATCHING_TAGS + request->out.kind, size);
    }
    return NULL != room;
}

static void send_later(mca_pml_ib_request_t *request, size_t offset)
{
    mca_pml_ib_peer_t *peer = request->peer;
    mca_pml_ib_kind_t kind = request->out.kind;
    size_t data_size = request->out.data_size;
    mca_btl_ib_message_t *message
        = new_message(request, request->out.header_size, offset, &data_size);
    memcpy(message->data, request->out.header, request->out.header_size);
    if (kind >= PML_IB_PAUSE && kind <= PML_IB_CLEAR) {
        /* The sender waits for these, and a receive does not wait for them to leave. */
        unsigned flags = BTL_IB_URGENT | (kind <= PML_IB_RESUME ? BTL_IB_DISPENSABLE : 0);
        (void) mca_pml_ib.core.send(peer->endpoint, message, BTL_IB_MATCHING_TAGS + kind, flags);
    } else if (send_and_wait(request, message, kind, on_message_posted)) {
        peer->waiting_bytes += data_size;
    }
}

void mca_pml_ib_core_send(mca_pml_ib_request_t *request)
{
    if (!send_at_once(request, 0)) {
        send_later(request, 0);
    }
}

bool mca_pml_ib_core_send_eager(mca_pml_ib_request_t *request)
{
    mca_btl_ib_endpoint_t *endpoint = request->peer->endpoint;
    size_t size = request->out.header_size + request->out.data_size;
    if (send_at_once(request, 0)) {
        return true;
    }
    if (size > BTL_IB_LONGEST_IN_BATCH) {
        send_later(request, 0);
        return true;
    }
    mca_btl_ib_message_t *batch = mca_btl_ib_open_batch(endpoint, size);
    write_out(request, 0,
              mca_pml_ib_join_batch(
                  request, NULL != batch ? batch : mca_pml_ib_start_batch(endpoint), size));
    return false;
}

void mca_pml_ib_core_send_halves(mca_pml_ib_request_t *request)
{
    uint32_t size = request->size;
    memcpy(request->out.header + request->out.header_size, &size, sizeof(size));
    request->out.header_size += sizeof(size);
    request->out.kind = PML_IB_HALF;
    for (uint32_t offset = 0; offset < size; offset += request->out.data_size) {
        request->out.data_size = 0 == offset ? size - size / 2 : size / 2;
        if (!send_at_once(request, offset)) {
            send_later(request, offset);
        }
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
