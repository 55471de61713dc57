#include "pml_ib/pml_ib_btl_route.h"

#include "opal/runtime/opal_progress.h"

enum {
    FRAGMENTS_IN_FLIGHT = 4,
    POLLS_PER_LIMIT = 8,
    LONGEST_PUT = 4 << 20,
    FLAGS = MCA_BTL_DES_FLAGS_PRIORITY | MCA_BTL_DES_FLAGS_BTL_OWNERSHIP,
};

/* A message as the BTL gets it. `header` has room for short data too. */
typedef struct {
    mca_bml_base_btl_t *btl;
    mca_pml_ib_kind_t kind;
    size_t header_size, offset, data_size;
    char header[sizeof(uint32_t) + PML_IB_LONGEST_HEADER + PML_IB_SHORT_ON_BTL];
} outgoing_t;

typedef enum {
    REFUSED,
    GONE,
    TAKEN /* a callback follows, or has been */
} outcome_t;

static SLIST_HEAD(, mca_pml_ib_peer) stalled;
static mca_pml_ib_request_t *awaiting_progress;
static atomic_bool has_work;
static bool is_polling;

static void send_waiting(mca_pml_ib_task_t *task);

static void wake(mca_pml_ib_peer_t *peer)
{
    if (!peer->is_sending && !peer->is_stalled
        && (!STAILQ_EMPTY(&peer->outbox) || !STAILQ_EMPTY(&peer->streams))) {
        peer->is_sending = true;
        mca_pml_ib_add_task(&peer->task, send_waiting);
    }
}

static int progress(void)
{
    if (!atomic_load_explicit(&has_work, memory_order_relaxed)) {
        return 0;
    }
    PML_IB_LOCK();
    has_work = false;
    for (mca_pml_ib_peer_t *peer; NULL != (peer = SLIST_FIRST(&stalled));) {
        SLIST_REMOVE_HEAD(&stalled, in_stalled);
        peer->is_stalled = false;
        wake(peer);
    }
    for (mca_pml_ib_request_t *request; NULL != (request = awaiting_progress);) {
        awaiting_progress = request->next_waiting;
        request->peer->unpolled_bytes = 0;
        mca_pml_ib_finish_step(request);
    }
    mca_pml_ib_leave();
    return 0;
}

static void leave_to_progress(void)
{
    has_work = true;
    if (!is_polling) {
        is_polling = true;
        (void) opal_progress_register(progress);
    }
}

/* A BTL's sends can complete without a progress call, and then a PAUSE would never be read. So now
 * and then one completes only in such a call, though its message goes at once. */
BTL_IB_INLINE bool is_time_to_poll(const mca_pml_ib_peer_t *peer)
{
    return peer->unpolled_bytes > mca_pml_ib.unexpected_limit / POLLS_PER_LIMIT;
}

void mca_pml_ib_btl_route_close(void)
{
    if (is_polling) {
        (void) opal_progress_unregister(progress);
    }
    SLIST_INIT(&stalled);
    awaiting_progress = NULL;
    is_polling = false;
    has_work = false;
}

BTL_IB_COLD static void give_up(const mca_pml_ib_request_t *request,
                                const mca_btl_base_module_t *btl, int error)
{
    mca_btl_ib_give_up(
        "cannot send to rank %d of its communicator through the %s BTL (%s). See what "
        "that BTL has said above.",
        request->peer->rank, btl->btl_component->btl_version.mca_component_name,
        opal_strerror(error));
}

static void on_sent(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                    mca_btl_base_descriptor_t *descriptor, int error)
{
    (void) endpoint;
    mca_pml_ib_request_t *request = descriptor->des_cbdata;
    if (mca_pml_ib.is_closed) {
        return;
    }
    if (OPAL_SUCCESS != error) {
        give_up(request, btl, error);
    }
    mca_pml_ib_peer_t *peer = request->peer;
    PML_IB_LOCK();
    if (NULL != descriptor->des_context) {
        --peer->fragments;
        wake(peer);
    } else {
        peer->waiting_bytes -= request->out.data_size;
    }
    mca_pml_ib_finish_step(request);
    mca_pml_ib_leave();
}

/* Without the lock. Lowers the message's data_size to what the descriptor holds. */
static mca_btl_base_descriptor_t *describe(mca_pml_ib_request_t *request, outgoing_t *message)
{
    mca_btl_base_module_t *btl = message->btl->btl;
    struct mca_btl_base_endpoint_t *endpoint = message->btl->btl_endpoint;
    uint32_t flags = FLAGS | MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
    if (!request->needs_convertor && message->data_size > PML_IB_SHORT_ON_BTL) {
        /* The BTL may then send straight from the program's buffer. */
        (void) opal_convertor_copy_and_prepare_for_send(
            ompi_mpi_local_convertor, &opal_datatype_uint1, message->data_size,
            request->data + message->offset, 0, &request->convertor);
        return btl->btl_prepare_src(btl, endpoint, &request->convertor, MCA_BTL_NO_ORDER,
                                    message->header_size, &message->data_size, flags);
    }
    mca_btl_base_descriptor_t *descriptor = btl->btl_alloc(
        btl, endpoint, MCA_BTL_NO_ORDER, message->header_size + message->data_size, flags);
    if (NULL != descriptor) {
        char *start = descriptor->des_segments->seg_addr.pval;
        message->data_size = mca_pml_ib_pack(request, message->offset, start + message->header_size,
                                             message->data_size);
        descriptor->des_segments->seg_len = message->header_size + message->data_size;
    }
    return descriptor;
}

/* Without the lock. */
static outcome_t hand_over(mca_pml_ib_request_t *request, const outgoing_t *message,
                           mca_btl_base_descriptor_t *descriptor)
{
    if (NULL == descriptor) {
        return REFUSED;
    }
    mca_btl_base_module_t *btl = message->btl->btl;
    memcpy(descriptor->des_segments->seg_addr.pval, message->header, message->header_size);
    descriptor->des_cbfunc = on_sent;
    descriptor->des_cbdata = request;
    descriptor->des_context = message->kind >= PML_IB_DATA ? request : NULL;
    int result = btl->btl_send(btl, message->btl->btl_endpoint, descriptor,
                               PML_IB_BTL_TAGS + message->kind);
    if (OPAL_ERR_OUT_OF_RESOURCE == result) {
        (void) btl->btl_free(btl, descriptor);
        return REFUSED;
    }
    if (result < 0 && OPAL_ERR_RESOURCE_BUSY != result) {
        give_up(request, btl, result);
    }
    return TAKEN;
}

BTL_IB_INLINE bool send_at_once(const mca_bml_base_btl_t *route, mca_pml_ib_kind_t kind,
                                void *bytes, size_t size)
{
    return OPAL_SUCCESS
           == route->btl->btl_sendi(route->btl, route->btl_endpoint, NULL, bytes, size, 0,
                                    MCA_BTL_NO_ORDER, FLAGS, PML_IB_BTL_TAGS + kind, NULL);
}

bool mca_pml_ib_btl_send_short(mca_pml_ib_peer_t *peer, int tag, const char *data, size_t size)
{
    if (peer->is_sending || peer->is_stalled || is_time_to_poll(peer)) {
        return false;
    }
    struct {
        uint32_t number;
        char eager[sizeof(mca_pml_ib_envelope_t) + PML_IB_SHORT_ON_BTL];
    } message;
    message.number = peer->sent++;
    mca_pml_ib_write_eager(message.eager, peer->comm, tag, data, size);
    if (OPAL_LIKELY(send_at_once(peer->btl, PML_IB_EAGER, &message,
                                 sizeof(message) - PML_IB_SHORT_ON_BTL + size))) {
        peer->unpolled_bytes += size + PML_IB_ENVELOPE_MEMORY;
        return true;
    }
    --peer->sent;
    return false;
}

/* Without the lock. */
static outcome_t send_message(mca_pml_ib_request_t *request, uint32_t number)
{
    outgoing_t message;
    message.btl = request->peer->btl;
    message.kind = request->out.kind;
    message.header_size = sizeof(number) + request->out.header_size;
    message.offset = 0;
    message.data_size = request->out.data_size;
    memcpy(message.header, &number, sizeof(number));
    memcpy(message.header + sizeof(number), request->out.header, request->out.header_size);
    if (NULL != message.btl->btl->btl_sendi && message.data_size <= PML_IB_SHORT_ON_BTL) {
        (void) mca_pml_ib_pack(request, 0, message.header + message.header_size, message.data_size);
        if (send_at_once(message.btl, message.kind, message.header,
                         message.header_size + message.data_size)) {
            return GONE;
        }
    }
    return hand_over(request, &message, describe(request, &message));
}

static void ignore_put(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                       void *local, mca_btl_base_registration_handle_t *handle, void *context,
                       void *data, int error)
{
    (void) endpoint, (void) local, (void) handle, (void) data;
    if (OPAL_SUCCESS != error && !mca_pml_ib.is_closed) {
        give_up(context, btl, error);
    }
}

/* Without the lock. tcp reads a put from its socket straight into the receiver's buffer, and sends
 * the next message behind it. Returns how much it has put. */
static size_t put(mca_pml_ib_request_t *request, const mca_bml_base_btl_t *route)
{
    mca_btl_base_module_t *btl = route->btl;
    if (0 == request->remote || request->needs_convertor || !(btl->btl_flags & MCA_BTL_FLAGS_PUT)
        || 0 != strcmp(btl->btl_component->btl_version.mca_component_name, "tcp")) {
        return 0;
    }
    size_t links = mca_bml_base_btl_array_get_size(&request->peer->btls->btl_send);
    size_t size = MIN(howmany(request->wanted, links), LONGEST_PUT);
    size = MIN(size, request->wanted - request->moved);
    return OPAL_SUCCESS
                   == btl->btl_put(btl, route->btl_endpoint, request->data + request->moved,
                                   request->remote + request->moved, NULL, NULL, size, 0,
                                   MCA_BTL_NO_ORDER, ignore_put, request, NULL)
               ? size
               : 0;
}

/* Without the lock. The peer's links take turns. */
static outcome_t send_fragment(mca_pml_ib_request_t *request)
{
    outgoing_t message;
    mca_pml_ib_fragment_t fragment = {.receive_id = request->peer_id, .offset = request->moved};
    message.btl = mca_bml_base_btl_array_get_next(&request->peer->btls->btl_send);
    size_t written = put(request, message.btl);
    message.kind = written > 0 ? PML_IB_WRITTEN : PML_IB_DATA;
    message.header_size = sizeof(uint32_t) + sizeof(fragment);
    message.offset = request->moved;
    message.data_size = written > 0
                            ? 0
                            : mca_pml_ib_fragment_length(request, request->peer->longest_message
                                                                      - message.header_size);
    mca_btl_base_descriptor_t *descriptor = describe(request, &message);
    fragment.length = written + message.data_size;
    memset(message.header, 0, sizeof(uint32_t));
    memcpy(message.header + sizeof(uint32_t), &fragment, sizeof(fragment));
    outcome_t outcome = hand_over(request, &message, descriptor);
    request->moved += REFUSED != outcome ? fragment.length : 0;
    return outcome;
}

/* These two add a step for the callback first, since that may come before the BTL returns. */
static bool send_from_outbox(mca_pml_ib_peer_t *peer, mca_pml_ib_request_t *request)
{
    uint32_t number = peer->sent;
    bool is_numbered = mca_pml_ib_is_numbered(request->out.kind);
    ++request->steps;
    PML_IB_UNLOCK();
    outcome_t outcome = send_message(request, number);
    PML_IB_LOCK();
    request->steps -= TAKEN != outcome;
    if (REFUSED == outcome) {
        return false;
    }
    peer->sent += is_numbered;
    peer->waiting_bytes -= GONE == outcome ? request->out.data_size : 0;
    STAILQ_REMOVE_HEAD(&peer->outbox, in_outbox);
    mca_pml_ib_finish_step(request);
    return true;
}

static bool send_from_stream(mca_pml_ib_peer_t *peer, mca_pml_ib_request_t *request)
{
    ++request->steps;
    ++peer->fragments;
    PML_IB_UNLOCK();
    outcome_t outcome = send_fragment(request);
    PML_IB_LOCK();
    if (REFUSED == outcome) {
        --request->steps;
        --peer->fragments;
    } else if (request->moved == request->wanted) {
        STAILQ_REMOVE_HEAD(&peer->streams, in_streams);
        mca_pml_ib_finish_step(request);
    }
    return REFUSED != outcome;
}

/* One thread at a time runs this for a peer. What others add meanwhile, it sends too. */
static void send_waiting(mca_pml_ib_task_t *task)
{
    mca_pml_ib_peer_t *peer = PML_IB_OWNER(task, mca_pml_ib_peer_t, task);
    bool is_taken = true;
    while (is_taken) {
        if (!STAILQ_EMPTY(&peer->outbox)) {
            is_taken = send_from_outbox(peer, STAILQ_FIRST(&peer->outbox));
        } else if (!STAILQ_EMPTY(&peer->streams) && peer->fragments < FRAGMENTS_IN_FLIGHT) {
            is_taken = send_from_stream(peer, STAILQ_FIRST(&peer->streams));
        } else {
            break;
        }
    }
    peer->is_sending = false;
    if (!is_taken) {
        peer->is_stalled = true;
        SLIST_INSERT_HEAD(&stalled, peer, in_stalled);
        leave_to_progress();
    }
}

void mca_pml_ib_btl_send(mca_pml_ib_request_t *request)
{
    bool is_eager = PML_IB_EAGER == request->out.kind;
    request->peer->unpolled_bytes += is_eager ? request->size + PML_IB_ENVELOPE_MEMORY : 0;
    if (is_eager && is_time_to_poll(request->peer)) {
        ++request->steps;
        request->next_waiting = awaiting_progress;
        awaiting_progress = request;
        leave_to_progress();
    }
    ++request->steps;
    request->peer->waiting_bytes += request->out.data_size;
    STAILQ_INSERT_TAIL(&request->peer->outbox, request, in_outbox);
    wake(request->peer);
}

void mca_pml_ib_btl_stream(mca_pml_ib_peer_t *peer)
{
    wake(peer);
}
