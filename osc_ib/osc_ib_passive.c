#include "osc_ib/osc_ib_passive.h"

#include "osc_ib/osc_ib_peer.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_queue.h"
#include "osc_ib/osc_ib_send.h"

#include "opal/runtime/opal_progress.h"

#include <time.h>

/* How long a reader waits before it first asks to overtake. lock_all takes its locks in no fixed
 * order, and so is likelier to be in a deadlock. */
enum {
    LOCK_OVERTAKES_AFTER_MS = 4000,
    LOCK_ALL_OVERTAKES_AFTER_MS = 500,
};

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void request_lock(mca_osc_ib_peer_t *peer, bool exclusive)
{
    peer->lock = OSC_IB_REQUESTED;
    if (peer->window->self == peer) {
        (void) mca_osc_ib_queue_join(peer, exclusive);
    } else if (NULL != peer->locks && mca_osc_ib_try_lock(peer->locks, exclusive)) {
        peer->lock = OSC_IB_LOCKED;
    } else {
        mca_osc_ib_signal(peer, OSC_IB_LOCK, exclusive ? OSC_IB_EXCLUSIVE : 0);
        mca_osc_ib_solicit(peer);
    }
}

static void ask_to_overtake(mca_osc_ib_peer_t *peer, unsigned doublings)
{
    if (peer->window->self == peer) {
        mca_osc_ib_queue_overtake(peer, doublings);
        return;
    }
    mca_osc_ib_outgoing_t out = mca_osc_ib_begin(peer, OSC_IB_OVERTAKE, 0, 0);
    out.header->op = doublings;
    mca_osc_ib_send(peer, &out, OSC_IB_REQUEST_TAG);
    mca_osc_ib_solicit(peer);
}

static void take_lock(mca_osc_ib_peer_t *peer, bool exclusive, int64_t overtake_after_ms)
{
    request_lock(peer, exclusive);
    int64_t start = 0;
    for (unsigned doublings = 0; OSC_IB_REQUESTED == peer->lock && mca_osc_ib_poll(peer->window);) {
        if (exclusive || OSC_IB_REQUESTED != peer->lock) {
            continue;
        }
        start = 0 != start ? start : now_ms();
        if (now_ms() - start >= overtake_after_ms << doublings) {
            ask_to_overtake(peer, doublings++);
        }
    }
}

/* The target handles messages in order, so only RDMA has to be complete before this. */
static void release_lock(mca_osc_ib_peer_t *peer)
{
    bool is_held = OSC_IB_LOCKED == peer->lock;
    peer->lock = OSC_IB_UNLOCKED;
    peer->open_in = 0;
    if (is_held && peer->window->self == peer) {
        (void) mca_osc_ib_queue_release(peer);
    } else if (is_held && (NULL == peer->locks || !mca_osc_ib_try_unlock(peer->locks))) {
        mca_osc_ib_signal(peer, OSC_IB_UNLOCK, 0);
        mca_osc_ib_solicit(peer);
    }
}

static bool is_passive(const mca_osc_ib_window_t *window)
{
    return window->access >= OSC_IB_LOCKS;
}

static bool may_lock(const mca_osc_ib_window_t *window)
{
    return !window->forbids_locks && !window->is_fence_used;
}

/* An unlock or a grant may be waiting in the relay, and the program may now compute. Or it may spin
 * on memory that it shares, in epochs that never wait for anything. */
static int leave(mca_osc_ib_window_t *window, bool may_spin)
{
    int error = mca_osc_ib_leave(window);
    if (may_spin) {
        opal_progress();
    }
    (void) mca_osc_ib_relay_progress();
    return error;
}

/* It waits for the grant, although MPI would let it return. Programs rely on that when they take
 * several locks in a fixed order. */
static int lock(int type, int rank, int mode, ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    mca_osc_ib_peer_t *peer = mca_osc_ib_peer(window, rank);
    if (!may_lock(window) || OSC_IB_UNLOCKED != peer->lock
        || (OSC_IB_NO_EPOCH != window->access && OSC_IB_LOCKS != window->access)) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    window->access = OSC_IB_LOCKS;
    window->is_fenced = false;
    ++window->lock_count;
    peer->lock = OSC_IB_UNCHECKED;
    if (!(mode & MPI_MODE_NOCHECK)) {
        take_lock(peer, MPI_LOCK_EXCLUSIVE == type, LOCK_OVERTAKES_AFTER_MS);
    }
    peer->open_in = window->epoch;
    return mca_osc_ib_unlock_with(window->is_closed ? window->error : MPI_SUCCESS);
}

static bool is_rank(const mca_osc_ib_window_t *window, int rank)
{
    return (unsigned) rank < (unsigned) window->size;
}

static int unlock(int rank, ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    if (!is_rank(window, rank)) {
        return MPI_PROC_NULL == rank ? MPI_SUCCESS : MPI_ERR_RANK;
    }
    OSC_IB_LOCK();
    mca_osc_ib_peer_t *peer = window->peers[rank];
    if (OSC_IB_LOCKS != window->access || NULL == peer || OSC_IB_UNLOCKED == peer->lock) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    mca_osc_ib_wait_for_rdma(peer, peer->rdma.issued);
    release_lock(peer);
    mca_osc_ib_flush_peer(peer, false);
    atomic_thread_fence(memory_order_seq_cst);
    if (0 == --window->lock_count) {
        window->access = OSC_IB_NO_EPOCH;
    }
    return leave(window, NULL != peer->locks);
}

bool mca_osc_ib_passive_admits(mca_osc_ib_peer_t *peer)
{
    if (OSC_IB_LOCK_ALL != peer->window->access) {
        return OSC_IB_LOCKED == peer->lock || OSC_IB_UNCHECKED == peer->lock;
    }
    if (!peer->window->is_unchecked && OSC_IB_UNLOCKED == peer->lock) {
        SLIST_INSERT_HEAD(&peer->window->targets, peer, in_epoch);
        take_lock(peer, false, LOCK_ALL_OVERTAKES_AFTER_MS);
    }
    /* Another thread may have asked for it. */
    OSC_IB_WAIT_UNTIL(peer->window, OSC_IB_REQUESTED != peer->lock);
    return true;
}

static int lock_all(int mode, ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    if (!may_lock(window) || OSC_IB_NO_EPOCH != window->access) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    window->access = OSC_IB_LOCK_ALL;
    window->is_fenced = false;
    window->is_unchecked = mode & MPI_MODE_NOCHECK;
    /* Loads and stores give no notice, so these locks cannot wait for the first access. */
    (void) mca_osc_ib_passive_admits(window->self);
    for (int rank = 0; MPI_WIN_FLAVOR_SHARED == win->w_flavor && rank < window->size; ++rank) {
        (void) mca_osc_ib_passive_admits(mca_osc_ib_peer(window, rank));
    }
    return mca_osc_ib_unlock_with(window->is_closed ? window->error : MPI_SUCCESS);
}

static int unlock_all(ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    if (OSC_IB_LOCK_ALL != window->access) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    mca_osc_ib_flush_window(window, false);
    for (mca_osc_ib_peer_t *peer; NULL != (peer = SLIST_FIRST(&window->targets));) {
        SLIST_REMOVE_HEAD(&window->targets, in_epoch);
        release_lock(peer);
    }
    window->access = OSC_IB_NO_EPOCH;
    ++window->epoch;
    return leave(window, true);
}

/* A program may spin on memory that it shares, and call nothing but a flush or MPI_Win_sync. The
 * update that it waits for may be a message to this very rank. */
static int synchronize(ompi_win_t *win)
{
    (void) win;
    opal_progress();
    OSC_IB_LOCK(); /* orders what follows after the service thread's stores */
    OSC_IB_UNLOCK();
    atomic_thread_fence(memory_order_seq_cst);
    return MPI_SUCCESS;
}

BTL_IB_INLINE int flush_rank(int rank, ompi_win_t *win, bool local)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    if (OPAL_UNLIKELY(!is_rank(window, rank))) {
        return MPI_PROC_NULL == rank ? MPI_SUCCESS : MPI_ERR_RANK;
    }
    OSC_IB_LOCK();
    mca_osc_ib_peer_t *peer = window->peers[rank];
    if (OPAL_UNLIKELY(OSC_IB_LOCK_ALL != window->access
                      && (NULL == peer || OSC_IB_UNLOCKED == peer->lock))) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    if (OPAL_UNLIKELY(NULL == peer || NULL != peer->locks)) {
        OSC_IB_UNLOCK();
        return synchronize(win);
    }
    mca_osc_ib_flush_peer(peer, local);
    return mca_osc_ib_leave(window);
}

static int flush(int rank, ompi_win_t *win)
{
    return flush_rank(rank, win, false);
}

static int flush_local(int rank, ompi_win_t *win)
{
    return flush_rank(rank, win, true);
}

static int flush_every_rank(ompi_win_t *win, bool local)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    if (!is_passive(window)) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    if (SLIST_EMPTY(&window->busy)) {
        (void) mca_osc_ib_poll(window);
    }
    mca_osc_ib_flush_window(window, local);
    return mca_osc_ib_leave(window);
}

static int flush_all(ompi_win_t *win)
{
    return flush_every_rank(win, false);
}

static int flush_local_all(ompi_win_t *win)
{
    return flush_every_rank(win, true);
}

void mca_osc_ib_passive_describe(ompi_osc_base_module_t *module)
{
    module->osc_lock = lock;
    module->osc_unlock = unlock;
    module->osc_lock_all = lock_all;
    module->osc_unlock_all = unlock_all;
    module->osc_sync = synchronize;
    module->osc_flush = flush;
    module->osc_flush_local = flush_local;
    module->osc_flush_all = flush_all;
    module->osc_flush_local_all = flush_local_all;
}
