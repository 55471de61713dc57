#include "pml_ib/pml_ib_arrive.h"

#include "pml_ib/pml_ib_btl_route.h"
#include "pml_ib/pml_ib_rendezvous.h"
#include "pml_ib/pml_ib_unexpected.h"

/* A message as it came. Some BTLs leave the data in a segment of its own. */
typedef struct {
    mca_btl_ib_endpoint_t *from; /* NULL on a BTL */
    mca_pml_ib_kind_t kind;
    uint32_t number;
    const char *at, *second;
    size_t left, second_size;
} reader_t;

/* A message whose communicator this rank has yet to make. */
typedef struct early {
    STAILQ_ENTRY(early) next;
    reader_t reader;
    char bytes[];
} early_t;

static STAILQ_HEAD(early_list, early) early = STAILQ_HEAD_INITIALIZER(early);

/* The oldest of the receives that match, when some have wildcards. */
__attribute__((noinline)) static mca_pml_ib_entry_t **find_among_wildcards(mca_pml_ib_comm_t *comm,
                                                                           int source, int tag)
{
    mca_pml_ib_entry_t **best = NULL;
    uint64_t oldest = UINT64_MAX;
    bool is_wildcard = false;
    for (unsigned pattern = 0; pattern < PML_IB_PATTERNS; ++pattern) {
        /* Collectives have negative tags, which MPI_ANY_TAG must not match. */
        if (tag < 0 && (pattern & PML_IB_ANY_TAG)) {
            continue;
        }
        mca_pml_ib_entry_t **place
            = mca_pml_ib_queues_find(&comm->posted, mca_pml_ib_pattern_key(pattern, source, tag));
        if (NULL != *place && PML_IB_OWNER(*place, mca_pml_ib_request_t, entry)->order < oldest) {
            oldest = PML_IB_OWNER(*place, mca_pml_ib_request_t, entry)->order;
            best = place;
            is_wildcard = 0 != pattern;
        }
    }
    comm->wildcards -= is_wildcard;
    return best;
}

/* Takes the receive that a message matches, or returns NULL. */
BTL_IB_INLINE mca_pml_ib_request_t *match(mca_pml_ib_comm_t *comm, int source, int tag)
{
    mca_pml_ib_entry_t **place;
    if (OPAL_LIKELY(0 == comm->wildcards)) {
        place = mca_pml_ib_queues_find(&comm->posted, mca_pml_ib_key(source, tag));
    } else if (NULL == (place = find_among_wildcards(comm, source, tag))) {
        return NULL;
    }
    if (NULL == *place) {
        return NULL;
    }
    mca_pml_ib_request_t *request
        = PML_IB_OWNER(mca_pml_ib_queues_take(&comm->posted, place), mca_pml_ib_request_t, entry);
    request->awaits = PML_IB_NOTHING;
    return request;
}

static void match_or_keep(mca_pml_ib_comm_t *comm, const mca_pml_ib_arrival_t *arrival)
{
    mca_pml_ib_request_t *request = match(comm, arrival->envelope.source, arrival->envelope.tag);
    if (NULL != request) {
        mca_pml_ib_deliver(request, comm, arrival);
    } else {
        mca_pml_ib_keep(comm, arrival);
    }
}

static void match_in_turn(mca_pml_ib_comm_t *comm, const mca_pml_ib_arrival_t *arrival,
                          uint32_t number)
{
    mca_pml_ib_peer_t *peer = mca_pml_ib_peer(comm, arrival->envelope.source);
    if (OPAL_UNLIKELY(number != peer->received)) {
        mca_pml_ib_entry_t *entry = mca_pml_ib_message_copy(arrival)->entries;
        entry->key = mca_pml_ib_key(peer->rank, (int) number);
        mca_pml_ib_queues_append(&comm->overtakers, entry);
        return;
    }
    match_or_keep(comm, arrival);
    for (++peer->received; OPAL_UNLIKELY(comm->overtakers.count > 0); ++peer->received) {
        mca_pml_ib_entry_t **place = mca_pml_ib_queues_find(
            &comm->overtakers, mca_pml_ib_key(peer->rank, (int) peer->received));
        if (NULL == *place) {
            break;
        }
        mca_pml_ib_message_t *message = PML_IB_OWNER(
            mca_pml_ib_queues_take(&comm->overtakers, place), mca_pml_ib_message_t, entries);
        match_or_keep(comm, &message->arrival);
        mca_pml_ib_message_free(message);
    }
}

static void take_first_half(mca_pml_ib_peer_t *peer, const mca_pml_ib_arrival_t *arrival)
{
    int tag = arrival->envelope.tag;
    mca_pml_ib_request_t *request = peer->half_filled = match(peer->comm, peer->rank, tag);
    peer->size_of_halves = arrival->offer.size;
    if (NULL != request) {
        request->wanted = mca_pml_ib_accept(request, peer->rank, tag, arrival->offer.size);
        request->moved = MIN(request->wanted, arrival->rest_size);
        mca_pml_ib_unpack(request, 0, arrival->rest, request->moved);
    } else {
        peer->halves = mca_btl_ib_check_allocation(malloc(arrival->offer.size));
        mca_btl_ib_copy(peer->halves, arrival->rest, arrival->rest_size);
    }
}

/* A receive that was posted between the halves matches the whole. */
static void take_second_half(mca_pml_ib_peer_t *peer, mca_pml_ib_arrival_t *arrival)
{
    mca_pml_ib_request_t *request = peer->half_filled;
    peer->size_of_halves = 0;
    if (NULL != request) {
        mca_pml_ib_unpack(request, request->moved, arrival->rest, request->wanted - request->moved);
        mca_pml_ib_complete(request);
        return;
    }
    mca_btl_ib_copy(peer->halves + arrival->offer.size - arrival->rest_size, arrival->rest,
                    arrival->rest_size);
    arrival->rest = peer->halves;
    arrival->rest_size = arrival->offer.size;
    match_or_keep(peer->comm, arrival);
    free(peer->halves);
    peer->halves = NULL;
}

static bool take_half(mca_pml_ib_peer_t *peer, mca_pml_ib_arrival_t *arrival, uint32_t size)
{
    arrival->offer.size = size;
    if (0 == peer->size_of_halves && size > 1 && arrival->rest_size == size - size / 2) {
        take_first_half(peer, arrival);
    } else if (size > 1 && size == peer->size_of_halves && arrival->rest_size == size / 2) {
        take_second_half(peer, arrival);
    } else {
        return false;
    }
    return true;
}

/* False if the message ends too soon. */
BTL_IB_INLINE bool read_field(reader_t *reader, void *to, size_t size)
{
    if (OPAL_UNLIKELY(reader->left < size)) {
        return false;
    }
    memcpy(to, reader->at, size);
    reader->at += size;
    reader->left -= size;
    if (OPAL_UNLIKELY(0 != reader->second_size) && 0 == reader->left) {
        reader->at = reader->second;
        reader->left = reader->second_size;
        reader->second_size = 0;
    }
    return true;
}

BTL_IB_COLD static void keep_early(const reader_t *reader)
{
    early_t *copy
        = mca_btl_ib_check_allocation(malloc(sizeof(*copy) + reader->left + reader->second_size));
    mca_btl_ib_copy(copy->bytes, reader->at, reader->left);
    mca_btl_ib_copy(copy->bytes + reader->left, reader->second, reader->second_size);
    copy->reader = (reader_t){reader->from, reader->kind, reader->number, .at = copy->bytes,
                              .left = reader->left + reader->second_size};
    STAILQ_INSERT_TAIL(&early, copy, next);
}

/* An offer is followed by keys, or by all of its data, or by nothing. */
static bool read_offer(reader_t *reader, mca_pml_ib_offer_t *offer)
{
    return read_field(reader, offer, sizeof(*offer))
           && (0 != offer->address ? reader->left <= PML_IB_LONGEST_KEYS
                                   : 0 == reader->left || offer->size == reader->left);
}

/* These three return what is wrong with the message, or NULL. */
static const char *on_envelope(const reader_t *whole)
{
    reader_t reader = *whole;
    mca_pml_ib_arrival_t arrival;
    mca_pml_ib_envelope_t *envelope = &arrival.envelope;
    mca_pml_ib_long_name_t name;
    uint32_t size_of_halves = 0;
    arrival.is_offer = PML_IB_OFFER == reader.kind;
    if (!read_field(&reader, envelope, sizeof(*envelope)) || envelope->context > PML_IB_LONG_NAME
        || MPI_ANY_TAG == envelope->tag
        || (PML_IB_LONG_NAME == envelope->context && !read_field(&reader, &name, sizeof(name)))
        || (arrival.is_offer && !read_offer(&reader, &arrival.offer))
        || (PML_IB_HALF == reader.kind
            && !read_field(&reader, &size_of_halves, sizeof(size_of_halves)))) {
        return "an envelope that makes no sense";
    }
    mca_pml_ib_comm_t *comm = PML_IB_LONG_NAME != envelope->context
                                  ? mca_pml_ib_comms[envelope->context]
                                  : mca_pml_ib_comm_named(&name);
    bool has_source = NULL != comm && (uint32_t) envelope->source < comm->size;
    if (PML_IB_PAUSE == reader.kind || PML_IB_RESUME == reader.kind) {
        /* This rank may have sent its last message, and freed the communicator. */
        if (has_source) {
            mca_pml_ib_set_paused(mca_pml_ib_peer(comm, envelope->source),
                                  PML_IB_PAUSE == reader.kind);
        }
        return NULL;
    }
    if (NULL == comm) {
        keep_early(whole);
        return NULL;
    }
    if (!has_source) {
        return "a message from a rank that its communicator does not have";
    }
    arrival.rest = reader.at;
    arrival.rest_size = reader.left;
    if (PML_IB_HALF == reader.kind) {
        return take_half(mca_pml_ib_peer(comm, envelope->source), &arrival, size_of_halves)
                   ? NULL
                   : "an envelope that makes no sense";
    }
    arrival.offer.size = arrival.is_offer ? arrival.offer.size : reader.left;
    if (NULL != reader.from) {
        match_or_keep(comm, &arrival);
    } else {
        match_in_turn(comm, &arrival, reader.number);
    }
    return NULL;
}

static const char *on_reply(reader_t *reader)
{
    mca_pml_ib_reply_t reply;
    return read_field(reader, &reply, sizeof(reply)) && mca_pml_ib_on_reply(reader->kind, &reply)
               ? NULL
               : "a reply that no send awaits";
}

static const char *on_fragment(reader_t *reader)
{
    mca_pml_ib_fragment_t fragment;
    bool has_data = PML_IB_DATA == reader->kind;
    return read_field(reader, &fragment, sizeof(fragment))
                   && (has_data ? fragment.length <= reader->left : NULL == reader->from)
                   && mca_pml_ib_on_fragment(&fragment, has_data ? reader->at : NULL)
               ? NULL
               : "a fragment that no receive awaits";
}

static void on_message(reader_t *reader)
{
    const char *fault = reader->kind <= PML_IB_RESUME || PML_IB_HALF == reader->kind
                            ? on_envelope(reader)
                        : reader->kind <= PML_IB_CLEAR ? on_reply(reader)
                                                       : on_fragment(reader);
    if (OPAL_UNLIKELY(NULL != fault)) {
        mca_pml_ib_reject(reader->from, fault);
    }
}

__attribute__((noinline)) static void on_core_message(mca_btl_ib_endpoint_t *from, uint8_t tag,
                                                      void *message, size_t size)
{
    if (OPAL_LIKELY(!mca_pml_ib.is_closed)) {
        on_message(&(reader_t){from, tag - BTL_IB_MATCHING_TAGS, .at = message, .left = size});
        mca_pml_ib_settle();
    }
}

__attribute__((noinline)) static void keep_eager(mca_pml_ib_comm_t *comm,
                                                 const mca_pml_ib_envelope_t *envelope, size_t size)
{
    mca_pml_ib_arrival_t arrival;
    arrival.envelope = *envelope;
    arrival.is_offer = false;
    arrival.rest = (const char *) (envelope + 1);
    arrival.offer.size = arrival.rest_size = size;
    mca_pml_ib_keep(comm, &arrival);
}

/* The communicator of a sound eager message that has no long name, or NULL. */
BTL_IB_INLINE mca_pml_ib_comm_t *plain_comm(const mca_pml_ib_envelope_t *envelope, size_t size)
{
    mca_pml_ib_comm_t *comm;
    return OPAL_LIKELY(size >= sizeof(*envelope) && envelope->context < PML_IB_LONG_NAME
                       && NULL != (comm = mca_pml_ib_comms[envelope->context])
                       && (uint32_t) envelope->source < comm->size && MPI_ANY_TAG != envelope->tag)
               ? comm
               : NULL;
}

BTL_IB_INLINE void on_plain(mca_pml_ib_comm_t *comm, const mca_pml_ib_envelope_t *envelope,
                            size_t size)
{
    mca_pml_ib_request_t *request = match(comm, envelope->source, envelope->tag);
    size -= sizeof(*envelope);
    if (OPAL_LIKELY(NULL != request)) {
        mca_pml_ib_fill(request, envelope->source, envelope->tag, (const char *) (envelope + 1),
                        size);
        mca_pml_ib_complete(request);
    } else {
        keep_eager(comm, envelope, size);
    }
    mca_pml_ib_settle();
}

/* The shortest way in. */
static void on_core_eager(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    mca_pml_ib_comm_t *comm = plain_comm(message, size);
    if (OPAL_LIKELY(NULL != comm)) {
        on_plain(comm, message, size);
    } else {
        on_core_message(from, tag, message, size);
    }
}

PML_IB_BTL_CALLBACK(on_btl_message, descriptor)
{
    const mca_btl_base_segment_t *segments = descriptor->des_segments;
    reader_t reader = {.kind = PML_IB_BTL_TAG(descriptor) - PML_IB_BTL_TAGS,
                       .at = segments->seg_addr.pval,
                       .left = segments->seg_len};
    if (descriptor->des_segment_count > 1) {
        reader.second = segments[1].seg_addr.pval;
        reader.second_size = segments[1].seg_len;
    }
    if (OPAL_LIKELY(!mca_pml_ib.is_closed)) {
        PML_IB_LOCK();
        (void) read_field(&reader, &reader.number, sizeof(reader.number));
        on_message(&reader);
        mca_pml_ib_leave();
    }
}

void mca_pml_ib_listen_to_core(void)
{
    PML_IB_LOCK();
    for (int kind = 0; kind < PML_IB_KINDS; ++kind) {
        mca_pml_ib.core.set_handler(BTL_IB_MATCHING_TAGS + kind,
                                    PML_IB_EAGER == kind ? on_core_eager : on_core_message, false);
    }
    PML_IB_UNLOCK();
}

int mca_pml_ib_listen_to_btls(void)
{
    int error = OMPI_SUCCESS;
    for (int kind = 0; kind < PML_IB_HALF && OMPI_SUCCESS == error; ++kind) {
        error = mca_bml.bml_register(PML_IB_BTL_TAGS + kind, on_btl_message, NULL);
    }
    return error;
}

/* Those that are still early join the list again, in the same order. */
static void take_early(bool deliver)
{
    early_t *next = STAILQ_FIRST(&early);
    STAILQ_INIT(&early);
    while (NULL != next) {
        early_t *message = next;
        next = STAILQ_NEXT(message, next);
        if (deliver) {
            on_message(&message->reader);
        }
        free(message);
    }
}

void mca_pml_ib_deliver_early(void)
{
    take_early(true);
}

void mca_pml_ib_drop_early(void)
{
    take_early(false);
}
