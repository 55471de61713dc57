/* MPI's windows, on the core of ib.
 *
 * Puts and gets are RDMA. All that must be atomic is a message, which the target carries out in its
 * MPI call or on its service thread. So is any access that RDMA cannot serve.
 *
 * The core's lock covers this component too. A function runs under it, unless it is an entry of
 * Open MPI's table or its comment says "Without the lock". */
#ifndef MCA_OSC_IB_H
#define MCA_OSC_IB_H

#include "osc_ib/osc_ib_compat.h"

#include "btl_ib/btl/btl_ib_client.h"
#include "osc_ib/osc_ib_wire.h"

#include <sys/queue.h>

#define OSC_IB_EXTERN extern __attribute__((visibility("hidden")))

/* The locks of one rank's part of a window. They lie in shared memory if that part does. */
typedef struct {
    _Alignas(64)
        atomic_int mutex; /* its holder's pid; covers each accumulate, and the next two fields */
    int holders;          /* of MPI's lock; -1 if it is held exclusively */
    unsigned waiters;     /* in the target's queue */
    size_t offset;        /* of the rank's part in the shared segment */
} mca_osc_ib_locks_t;

/* What each rank tells all others when a window is made. */
typedef struct {
    uint64_t base, size, unit;
    mca_btl_ib_keys_t keys;
    uint32_t number; /* for the header of a message */
    bool has_core, is_pinned;
    bool lacks_room; /* to pin it */
    bool has_failed; /* to allocate it */
} mca_osc_ib_part_t;

typedef struct mca_osc_ib_window mca_osc_ib_window_t;
typedef TAILQ_HEAD(, mca_osc_ib_pending) mca_osc_ib_pending_list_t;

/* Another rank of a window, or this one. It is made at first contact. */
typedef struct mca_osc_ib_peer {
    mca_osc_ib_window_t *window;
    const mca_osc_ib_part_t *part;
    int rank;
    mca_btl_ib_endpoint_t *endpoint; /* NULL if messages go through the relay */
    size_t longest_message;
    bool takes_rdma, is_lost;
    /* Not NULL if this process can load from and store to the peer's part, which is at `base`. */
    mca_osc_ib_locks_t *locks;
    char *base;
    SLIST_ENTRY(mca_osc_ib_peer) in_window;

    /* As a target: the epoch. */
    uint64_t open_in; /* it may be accessed while the window's epoch has this number */
    enum {
        OSC_IB_UNLOCKED,
        OSC_IB_REQUESTED,
        OSC_IB_LOCKED,
        OSC_IB_UNCHECKED
    } lock;
    bool is_started, awaits_post;
    unsigned posts; /* that no epoch has used yet */
    SLIST_ENTRY(mca_osc_ib_peer) in_epoch;

    /* As a target: what is under way. osc_ib_pending.h explains the tickets. */
    struct {
        mca_osc_ib_pending_list_t pending;
        uint64_t issued, last_borrowing;
    } rdma;
    struct {
        mca_osc_ib_pending_list_t pending;
        uint64_t issued, asked, confirmed, last_fetch;
    } messages;
    bool is_busy, got_requests;
    SLIST_ENTRY(mca_osc_ib_peer) in_busy;

    /* As an origin. */
    enum {
        OSC_IB_NOT_QUEUED,
        OSC_IB_FOR_SHARED,
        OSC_IB_FOR_EXCLUSIVE
    } waits;
    unsigned overtook_in; /* the round in which it passed a writer */
    bool was_out_of_range;
    TAILQ_ENTRY(mca_osc_ib_peer) in_queue;
} mca_osc_ib_peer_t;

typedef SLIST_HEAD(, mca_osc_ib_peer) mca_osc_ib_peer_list_t;

struct mca_osc_ib_window {
    ompi_osc_base_module_t super;
    ompi_win_t *win;
    ompi_communicator_t *comm;
    int rank, size;
    uint32_t number;
    bool is_dynamic, forbids_locks;
    bool is_closed; /* a rank has failed, or this one is finalizing: nothing finishes any more */
    int error;      /* for the next call that completes accesses */

    mca_osc_ib_part_t *parts;
    mca_osc_ib_peer_t **peers, *self;
    mca_osc_ib_peer_list_t contacted, busy;
    unsigned contacted_count, busy_walkers;

    /* This rank as an origin. */
    uint64_t epoch;
    enum {
        OSC_IB_NO_EPOCH,
        OSC_IB_STARTED,
        OSC_IB_LOCKS,
        OSC_IB_LOCK_ALL
    } access;
    bool is_unchecked; /* MPI_MODE_NOCHECK was given to lock_all */
    bool is_fenced;    /* a fence may have opened an epoch, and no other has begun since */
    bool is_fence_used;
    unsigned lock_count;
    mca_osc_ib_peer_list_t targets; /* of start or lock_all */

    /* This rank as a target. */
    bool is_posted;
    int awaited_completes;
    TAILQ_HEAD(, mca_osc_ib_peer) queue; /* those who wait for its lock */
    struct {
        unsigned round, rounds_for_writer;
        int elders; /* the readers who held the lock when this round began, and still do */
    } overtaking;

    /* Its memory. */
    char *base;
    mca_osc_ib_locks_t *locks;
    mca_btl_ib_region_t *region;
    struct {
        char *base;
        size_t size;
        int *ranks, count; /* of those who share it, in ascending order */
    } segment;
    void *attachments; /* a tree of tsearch */
    unsigned empty_attachments;

    ompi_request_t *relay_receive;
    void *relay_buffer;
};

/* A copy of the core's table. In a process without the core it has only a lock. */
OSC_IB_EXTERN mca_btl_ib_core_t mca_osc_ib_core;
#define OSC_IB_LOCK()   mca_btl_ib_lock(&mca_osc_ib_core)
#define OSC_IB_UNLOCK() mca_btl_ib_unlock(&mca_osc_ib_core)

/* For `return mca_osc_ib_unlock_with(...)` in an entry of Open MPI's table. */
static inline int mca_osc_ib_unlock_with(int result)
{
    OSC_IB_UNLOCK();
    return result;
}

static inline bool mca_osc_ib_has_core(void)
{
    return NULL != mca_osc_ib_core.progress;
}

static inline mca_osc_ib_window_t *mca_osc_ib_window_of(const ompi_win_t *win)
{
    return (mca_osc_ib_window_t *) win->w_osc_module;
}

/* The windows of this process, by number. A slot may be NULL. */
OSC_IB_EXTERN mca_osc_ib_window_t **mca_osc_ib_windows;
OSC_IB_EXTERN uint32_t mca_osc_ib_window_slots;

OSC_IB_EXTERN int mca_osc_ib_pid;
void mca_osc_ib_mutex_wait(atomic_int *mutex);

static inline void mca_osc_ib_mutex_take(mca_osc_ib_locks_t *locks)
{
    int nobody = 0;
    if (OPAL_UNLIKELY(!atomic_compare_exchange_strong(&locks->mutex, &nobody, mca_osc_ib_pid))) {
        mca_osc_ib_mutex_wait(&locks->mutex);
    }
}

static inline void mca_osc_ib_mutex_release(mca_osc_ib_locks_t *locks)
{
    atomic_store_explicit(&locks->mutex, 0, memory_order_release);
}

/* Pages that hold nothing else, for memory that will be pinned. With or without the lock. */
void *mca_osc_ib_map(size_t size);
#define OSC_IB_NEW(type) ((type *) mca_btl_ib_check_allocation(calloc(1, sizeof(type))))

#endif
