#include "pml_ib/pml_ib_unexpected.h"

#include "pml_ib/pml_ib_rendezvous.h"

enum {
    /* Class n has room for (STEP << n) + STEP bytes, so the last takes ib's longest eager message.
     */
    STEP = 128,
    CLASSES = 7,
    BYTES_PER_GROWTH = 16 << 10,
    FEW = 4 /* to look through these costs less than to enter them in the queues */
};

static opal_free_list_t classes[CLASSES];

/* CLASSES or more if it takes a malloc. */
static unsigned class_of(size_t size)
{
    return size <= 2 * STEP ? 0 : 64 - __builtin_clzll((size - STEP - 1) / STEP);
}

static size_t memory_for(size_t size)
{
    unsigned size_class = class_of(size);
    return sizeof(mca_pml_ib_message_t)
           + (size_class < CLASSES ? ((size_t) STEP << size_class) + STEP : size);
}

/* They start empty, so this cannot fail. */
void mca_pml_ib_unexpected_open(void)
{
    for (int size_class = 0; size_class < CLASSES; ++size_class) {
        size_t size = memory_for((STEP << size_class) + STEP);
        OBJ_CONSTRUCT(&classes[size_class], opal_free_list_t);
        (void) opal_free_list_init(&classes[size_class], size, _Alignof(max_align_t),
                                   OBJ_CLASS(opal_free_list_item_t), 0, 0, 0, -1,
                                   MAX(BYTES_PER_GROWTH / size, FEW), NULL, 0, NULL, NULL, NULL);
    }
}

void mca_pml_ib_unexpected_close(void)
{
    for (int size_class = 0; size_class < CLASSES; ++size_class) {
        OBJ_DESTRUCT(&classes[size_class]);
    }
}

mca_pml_ib_message_t *mca_pml_ib_message_copy(const mca_pml_ib_arrival_t *arrival)
{
    unsigned size_class = class_of(arrival->rest_size);
    mca_pml_ib_message_t *message = mca_btl_ib_check_allocation(
        size_class < CLASSES ? (void *) opal_free_list_get_st(&classes[size_class])
                             : malloc(memory_for(arrival->rest_size)));
    message->arrival = *arrival;
    message->arrival.rest = message->bytes;
    mca_btl_ib_copy(message->bytes, arrival->rest, arrival->rest_size);
    return message;
}

void mca_pml_ib_message_free(mca_pml_ib_message_t *message)
{
    unsigned size_class = class_of(message->arrival.rest_size);
    if (size_class < CLASSES) {
        opal_free_list_return_st(&classes[size_class], &message->super);
    } else {
        free(message);
    }
}

/* Those of the patterns in use that can match it. */
static unsigned patterns_of(const mca_pml_ib_comm_t *comm, const mca_pml_ib_message_t *message)
{
    const unsigned with_tag = 1 << 0 | 1 << PML_IB_ANY_SOURCE;
    return comm->patterns & (message->arrival.envelope.tag >= 0 ? ~0U : with_tag);
}

static void enter(mca_pml_ib_comm_t *comm, mca_pml_ib_message_t *message, unsigned patterns)
{
    const mca_pml_ib_envelope_t *envelope = &message->arrival.envelope;
    for (; 0 != patterns; patterns &= patterns - 1) {
        unsigned pattern = __builtin_ctz(patterns);
        mca_pml_ib_entry_t *entry = &message->entries[pattern];
        entry->key = mca_pml_ib_pattern_key(pattern, envelope->source, envelope->tag);
        mca_pml_ib_queues_append(&comm->unexpected, entry);
    }
}

__attribute__((flatten)) void mca_pml_ib_keep(mca_pml_ib_comm_t *comm,
                                              const mca_pml_ib_arrival_t *arrival)
{
    mca_pml_ib_message_t *message = mca_pml_ib_message_copy(arrival);
    mca_pml_ib_peer_t *peer = mca_pml_ib_peer(comm, arrival->envelope.source);
    TAILQ_INSERT_TAIL(&comm->arrivals, message, in_arrivals);
    enter(comm, message, patterns_of(comm, message));
    peer->unexpected_bytes += memory_for(message->arrival.rest_size);
    if (OPAL_UNLIKELY(peer->unexpected_bytes > mca_pml_ib.unexpected_limit)
        && !peer->was_told_to_pause) {
        peer->was_told_to_pause = true;
        mca_pml_ib_tell_of_pause(peer);
    }
}

__attribute__((noinline)) static mca_pml_ib_message_t *look_up(mca_pml_ib_comm_t *comm, int source,
                                                               int tag)
{
    unsigned pattern = mca_pml_ib_pattern(source, tag);
    if (!(comm->patterns & 1 << pattern)) {
        comm->patterns |= 1 << pattern;
        mca_pml_ib_message_t *message;
        TAILQ_FOREACH (message, &comm->arrivals, in_arrivals) {
            enter(comm, message, patterns_of(comm, message) & 1 << pattern);
        }
    }
    mca_pml_ib_entry_t *entry
        = *mca_pml_ib_queues_find(&comm->unexpected, mca_pml_ib_key(source, tag));
    return NULL != entry ? PML_IB_OWNER(entry - pattern, mca_pml_ib_message_t, entries) : NULL;
}

mca_pml_ib_message_t *mca_pml_ib_find_unexpected(mca_pml_ib_comm_t *comm, int source, int tag)
{
    mca_pml_ib_message_t *message = TAILQ_FIRST(&comm->arrivals);
    for (int left = 0 == comm->patterns ? FEW : 0; NULL != message && left > 0; --left) {
        const mca_pml_ib_envelope_t *envelope = &message->arrival.envelope;
        if ((source == envelope->source || MPI_ANY_SOURCE == source)
            && (tag == envelope->tag || (MPI_ANY_TAG == tag && envelope->tag >= 0))) {
            return message;
        }
        message = TAILQ_NEXT(message, in_arrivals);
    }
    return NULL != message ? look_up(comm, source, tag) : NULL;
}

void mca_pml_ib_claim(mca_pml_ib_comm_t *comm, mca_pml_ib_message_t *message)
{
    mca_pml_ib_peer_t *peer = comm->peers[message->arrival.envelope.source];
    TAILQ_REMOVE(&comm->arrivals, message, in_arrivals);
    for (unsigned left = patterns_of(comm, message); 0 != left; left &= left - 1) {
        mca_pml_ib_queues_remove(&comm->unexpected, &message->entries[__builtin_ctz(left)]);
    }
    if (TAILQ_EMPTY(&comm->arrivals)) {
        comm->patterns = 0;
    }
    peer->unexpected_bytes -= memory_for(message->arrival.rest_size);
    if (OPAL_UNLIKELY(peer->was_told_to_pause)
        && peer->unexpected_bytes <= mca_pml_ib.unexpected_limit / 2) {
        peer->was_told_to_pause = false;
        mca_pml_ib_tell_of_pause(peer);
    }
}

void mca_pml_ib_drop_unexpected(mca_pml_ib_comm_t *comm)
{
    for (mca_pml_ib_message_t *message = TAILQ_FIRST(&comm->arrivals), *next; NULL != message;
         message = next) {
        next = TAILQ_NEXT(message, in_arrivals);
        mca_pml_ib_message_free(message);
    }
}

void mca_pml_ib_deliver(mca_pml_ib_request_t *request, mca_pml_ib_comm_t *comm,
                        const mca_pml_ib_arrival_t *arrival)
{
    int source = arrival->envelope.source, tag = arrival->envelope.tag;
    if (arrival->is_offer) {
        mca_pml_ib_take_offer(request, mca_pml_ib_peer(comm, source), tag, &arrival->offer,
                              arrival->rest, arrival->rest_size);
    } else {
        mca_pml_ib_fill(request, source, tag, arrival->rest, arrival->rest_size);
        mca_pml_ib_complete(request);
    }
}

__attribute__((flatten)) bool mca_pml_ib_take_unexpected(mca_pml_ib_request_t *request,
                                                         mca_pml_ib_comm_t *comm, int source,
                                                         int tag)
{
    mca_pml_ib_message_t *message = mca_pml_ib_find_unexpected(comm, source, tag);
    if (NULL != message) {
        mca_pml_ib_claim(comm, message);
        mca_pml_ib_deliver(request, comm, &message->arrival);
        mca_pml_ib_message_free(message);
    }
    return NULL != message;
}
