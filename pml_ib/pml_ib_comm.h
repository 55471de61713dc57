/* What is kept for a communicator, and for each of its ranks that this one has dealt with. */
#ifndef MCA_PML_IB_COMM_H
#define MCA_PML_IB_COMM_H

#include "pml_ib/pml_ib.h"

typedef struct mca_pml_comm_t mca_pml_ib_comm_t;
typedef STAILQ_HEAD(, mca_pml_ib_request) mca_pml_ib_requests_t;

typedef struct mca_pml_ib_peer {
    /* A shorter message may take the shortest path. It is 0 until the route is known. */
    size_t short_limit;
    /* The route is the core if there is an endpoint, and otherwise the BTL. */
    mca_btl_ib_endpoint_t *endpoint;
    mca_bml_base_btl_t *btl;
    mca_bml_base_endpoint_t *btls;
    mca_pml_ib_comm_t *comm;
    int rank;
    uint32_t eager_limit, longest_message;
    bool is_local;

    /* Eager data at each end: ours that the route has not taken, and the peer's that no receive
     * has.
     */
    size_t waiting_bytes, unexpected_bytes;
    bool is_paused, was_told_to_pause;

    mca_pml_ib_requests_t streams; /* the sends whose fragments are wanted; one goes at a time */
    unsigned fragments;            /* that the route has yet to finish */

    /* Between two halves: the receive that has matched the first, or else room for both. */
    struct mca_pml_ib_request *half_filled;
    char *halves;
    uint32_t size_of_halves; /* 0 at other times */

    /* Only on a BTL, which may refuse a message or reorder it. */
    mca_pml_ib_requests_t outbox;
    uint32_t sent, received;
    size_t unpolled_bytes; /* at most so many have gone since the last progress call */
    bool is_sending, is_stalled;
    mca_pml_ib_task_t task;
    SLIST_ENTRY(mca_pml_ib_peer) in_stalled;
} mca_pml_ib_peer_t;

/* A BTL's immediate send gains nothing on more data than this. */
enum {
    PML_IB_SHORT_ON_BTL = 256
};

/* About what an unexpected message takes at its receiver, besides its data. */
enum {
    PML_IB_ENVELOPE_MEMORY = 512
};

/* A receive names a source or not, and a tag or not. */
enum {
    PML_IB_ANY_TAG = 1,
    PML_IB_ANY_SOURCE = 2,
    PML_IB_PATTERNS = 4
};

struct mca_pml_comm_t {
    mca_pml_ib_envelope_t envelope; /* of this rank's messages, but for the tag */
    uint32_t size;                  /* of the remote group */
    ompi_communicator_t *ompi;
    mca_pml_ib_long_name_t name;

    /* Receives wait under their source and tag, which may be wildcards. */
    uint64_t posts;
    size_t wildcards;
    mca_pml_ib_queues_t posted;

    /* Messages wait in the order of their arrival. If a receive has had to look past the first few,
     * they are also in queues under its pattern, until none is left. */
    TAILQ_HEAD(, mca_pml_ib_message) arrivals;
    unsigned patterns; /* a bit for each */
    mca_pml_ib_queues_t unexpected;

    mca_pml_ib_queues_t overtakers; /* messages from a BTL that are ahead of their turn */
    mca_pml_ib_peer_t *peers[];
};

/* By context. */
PML_IB_EXTERN mca_pml_ib_comm_t *mca_pml_ib_comms[PML_IB_LONG_NAME + 1];

void mca_pml_ib_comms_open(void);
void mca_pml_ib_comms_close(void);
mca_pml_ib_comm_t *mca_pml_ib_comm_create(ompi_communicator_t *ompi);
void mca_pml_ib_comm_destroy(mca_pml_ib_comm_t *comm);
/* NULL if there is none yet. */
mca_pml_ib_comm_t *mca_pml_ib_comm_named(const mca_pml_ib_long_name_t *name);
/* Returns the length of what it has written. */
size_t mca_pml_ib_write_envelope(const mca_pml_ib_comm_t *comm, int tag, char *to);

mca_pml_ib_peer_t *mca_pml_ib_peer_create(mca_pml_ib_comm_t *comm, int rank);
/* Releases the lock meanwhile. False if no BTL reaches the peer, which the BML has then said. */
bool mca_pml_ib_find_route(mca_pml_ib_peer_t *peer);
void mca_pml_ib_set_paused(mca_pml_ib_peer_t *peer, bool is_paused);

BTL_IB_INLINE mca_pml_ib_peer_t *mca_pml_ib_peer(mca_pml_ib_comm_t *comm, int rank)
{
    mca_pml_ib_peer_t *peer = comm->peers[rank];
    return OPAL_LIKELY(NULL != peer) ? peer : mca_pml_ib_peer_create(comm, rank);
}

/* For a communicator that has no long name. */
BTL_IB_INLINE void mca_pml_ib_write_eager(char *message, const mca_pml_ib_comm_t *comm, int tag,
                                          const char *data, size_t size)
{
    mca_pml_ib_envelope_t *envelope = (void *) message;
    *envelope = comm->envelope;
    envelope->tag = tag;
    mca_btl_ib_copy((char *) (envelope + 1), data, size);
}

BTL_IB_INLINE uint64_t mca_pml_ib_key(int source, int tag)
{
    return (uint64_t) (uint32_t) source << 32 | (uint32_t) tag;
}

/* The key of the receives of this pattern that match a message. */
static inline uint64_t mca_pml_ib_pattern_key(unsigned pattern, int source, int tag)
{
    return mca_pml_ib_key(pattern & PML_IB_ANY_SOURCE ? MPI_ANY_SOURCE : source,
                          pattern & PML_IB_ANY_TAG ? MPI_ANY_TAG : tag);
}

BTL_IB_INLINE unsigned mca_pml_ib_pattern(int source, int tag)
{
    return (MPI_ANY_SOURCE == source ? PML_IB_ANY_SOURCE : 0)
           | (MPI_ANY_TAG == tag ? PML_IB_ANY_TAG : 0);
}

#endif
