#include "osc_ib/osc_ib_active.h"

#include "osc_ib/osc_ib_peer.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_send.h"

#include "ompi/group/group.h"
#include "ompi/mca/coll/coll.h"

int mca_osc_ib_barrier(const mca_osc_ib_window_t *window)
{
    ompi_communicator_t *comm = window->comm;
    return comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
}

static int fence(int mode, ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    if (OSC_IB_NO_EPOCH != window->access || window->is_posted) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    mca_osc_ib_flush_window(window, false);
    window->is_fenced = !(mode & MPI_MODE_NOSUCCEED);
    window->is_fence_used = false;
    ++window->epoch;
    OSC_IB_UNLOCK();
    int rc = mca_osc_ib_barrier(window);
    OSC_IB_LOCK();
    int error = mca_osc_ib_leave(window);
    return OMPI_SUCCESS != rc ? rc : error;
}

/* Without the lock. Returns the members' ranks in the window, or NULL if one of them has none. */
static int *ranks_of(const mca_osc_ib_window_t *window, ompi_group_t *group)
{
    int count = ompi_group_size(group);
    int *ranks = mca_btl_ib_check_allocation(calloc(2 * (size_t) count + 1, sizeof(*ranks)));
    int *members = ranks + count;
    for (int i = 0; i < count; ++i) {
        members[i] = i;
    }
    bool known = OMPI_SUCCESS
                 == ompi_group_translate_ranks(group, count, members, window->win->w_group, ranks);
    for (int i = 0; i < count; ++i) {
        known &= MPI_UNDEFINED != ranks[i];
    }
    if (!known) {
        free(ranks);
    }
    return known ? ranks : NULL;
}

/* Its messages may be waiting in the relay, and the program may now compute. */
static int after_sending(int result)
{
    (void) mca_osc_ib_relay_progress();
    return result;
}

static int post(ompi_group_t *group, int mode, ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    int *ranks = ranks_of(window, group);
    OSC_IB_LOCK();
    if (NULL == ranks || window->is_posted || window->is_fence_used) {
        int error = NULL == ranks ? MPI_ERR_GROUP : MPI_ERR_RMA_SYNC;
        free(ranks);
        return mca_osc_ib_unlock_with(error);
    }
    window->is_posted = true;
    window->awaited_completes += ompi_group_size(group);
    atomic_thread_fence(memory_order_seq_cst);
    for (int i = 0; !(mode & MPI_MODE_NOCHECK) && i < ompi_group_size(group); ++i) {
        mca_osc_ib_peer_t *origin = mca_osc_ib_peer(window, ranks[i]);
        if (window->self == origin) {
            ++origin->posts;
        } else {
            mca_osc_ib_signal(origin, OSC_IB_POST, 0);
        }
    }
    free(ranks);
    return after_sending(mca_osc_ib_unlock_with(MPI_SUCCESS));
}

/* It does not wait for the posts, so that an access to one target does not wait for another. */
static int start(ompi_group_t *group, int mode, ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    int *ranks = ranks_of(window, group);
    OSC_IB_LOCK();
    if (NULL == ranks || OSC_IB_NO_EPOCH != window->access || window->is_fence_used) {
        int error = NULL == ranks ? MPI_ERR_GROUP : MPI_ERR_RMA_SYNC;
        free(ranks);
        return mca_osc_ib_unlock_with(error);
    }
    window->access = OSC_IB_STARTED;
    window->is_fenced = false;
    for (int i = 0; i < ompi_group_size(group); ++i) {
        mca_osc_ib_peer_t *target = mca_osc_ib_peer(window, ranks[i]);
        target->is_started = true;
        target->awaits_post = !(mode & MPI_MODE_NOCHECK);
        SLIST_INSERT_HEAD(&window->targets, target, in_epoch);
    }
    free(ranks);
    return mca_osc_ib_unlock_with(MPI_SUCCESS);
}

static void await_post(mca_osc_ib_peer_t *target)
{
    OSC_IB_WAIT_UNTIL(target->window, !target->awaits_post || target->posts > 0);
    target->posts -= target->awaits_post;
    target->awaits_post = false;
}

bool mca_osc_ib_active_admits(mca_osc_ib_peer_t *peer)
{
    mca_osc_ib_window_t *window = peer->window;
    if (OSC_IB_STARTED == window->access) {
        await_post(peer);
        return peer->is_started;
    }
    window->is_fence_used |= window->is_fenced;
    return window->is_fenced;
}

static int complete(ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    if (OSC_IB_STARTED != window->access) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    atomic_thread_fence(memory_order_seq_cst);
    mca_osc_ib_peer_t *target;
    SLIST_FOREACH (target, &window->targets, in_epoch) {
        /* Otherwise the target could count this towards an earlier epoch. */
        await_post(target);
        /* It handles messages in order, so only RDMA has to be complete. */
        mca_osc_ib_wait_for_rdma(target, target->rdma.issued);
        target->is_started = false;
        if (window->self == target) {
            --window->awaited_completes;
        } else {
            mca_osc_ib_signal(target, OSC_IB_COMPLETE, 0);
        }
    }
    SLIST_INIT(&window->targets);
    /* Only a reply can tell of an access outside a dynamic window. */
    mca_osc_ib_flush_window(window, !window->is_dynamic);
    window->access = OSC_IB_NO_EPOCH;
    ++window->epoch;
    return after_sending(mca_osc_ib_leave(window));
}

static int end_exposure(ompi_win_t *win, bool blocks, int *has_ended)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    OSC_IB_LOCK();
    if (!window->is_posted) {
        return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
    }
    while (window->awaited_completes > 0 && mca_osc_ib_poll(window) && blocks) {
    }
    *has_ended = window->awaited_completes <= 0;
    window->is_posted = !*has_ended;
    atomic_thread_fence(memory_order_seq_cst);
    return mca_osc_ib_unlock_with(window->is_closed ? window->error : MPI_SUCCESS);
}

static int wait_for_completes(ompi_win_t *win)
{
    int has_ended;
    return end_exposure(win, true, &has_ended);
}

static int test_for_completes(ompi_win_t *win, int *flag)
{
    return end_exposure(win, false, flag);
}

void mca_osc_ib_active_describe(ompi_osc_base_module_t *module)
{
    module->osc_fence = fence;
    module->osc_post = post;
    module->osc_start = start;
    module->osc_complete = complete;
    module->osc_wait = wait_for_completes;
    module->osc_test = test_for_completes;
}
