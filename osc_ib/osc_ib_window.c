#include "osc_ib/osc_ib_window.h"

#include "osc_ib/osc_ib_access.h"
#include "osc_ib/osc_ib_active.h"
#include "osc_ib/osc_ib_dynamic.h"
#include "osc_ib/osc_ib_memory.h"
#include "osc_ib/osc_ib_passive.h"
#include "osc_ib/osc_ib_peer.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_relay.h"

#include "ompi/mca/coll/coll.h"
#include "ompi/runtime/mpiruntime.h"

#include <errno.h>

static void add_to_table(mca_osc_ib_window_t *window)
{
    OSC_IB_LOCK();
    uint32_t slots = mca_osc_ib_window_slots;
    while (window->number < slots && NULL != mca_osc_ib_windows[window->number]) {
        ++window->number;
    }
    if (window->number == slots) {
        mca_osc_ib_window_slots = 2 * slots + 1;
        mca_osc_ib_windows = mca_btl_ib_check_allocation(
            reallocarray(mca_osc_ib_windows, mca_osc_ib_window_slots, sizeof(void *)));
        memset(mca_osc_ib_windows + slots, 0, (slots + 1) * sizeof(void *));
    }
    mca_osc_ib_windows[window->number] = window;
    OSC_IB_UNLOCK();
}

static void leave_communicator(mca_osc_ib_window_t *window)
{
    mca_osc_ib_relay_close(window);
    if (NULL != window->comm) {
        (void) ompi_comm_free(&window->comm);
        window->comm = NULL;
    }
}

static void destroy(mca_osc_ib_window_t *window)
{
    leave_communicator(window);
    OSC_IB_LOCK();
    mca_osc_ib_windows[window->number] = NULL;
    for (mca_osc_ib_peer_t *peer; NULL != (peer = SLIST_FIRST(&window->contacted));) {
        SLIST_REMOVE_HEAD(&window->contacted, in_window);
        /* The core will complete these when it closes. */
        mca_osc_ib_pending_t *pending;
        TAILQ_FOREACH (pending, &peer->rdma.pending, link) {
            pending->peer = NULL;
        }
        free(peer);
    }
    OSC_IB_UNLOCK();
    if (NULL != window->region) {
        mca_osc_ib_core.deregister(window->region);
    }
    mca_osc_ib_detach_all(window);
    mca_osc_ib_memory_free(window);
    free(window->peers);
    free(window->parts);
    free(window);
}

void mca_osc_ib_windows_close(void)
{
    for (uint32_t i = 0; i < mca_osc_ib_window_slots; ++i) {
        if (NULL != mca_osc_ib_windows[i]) {
            destroy(mca_osc_ib_windows[i]);
        }
    }
    OSC_IB_LOCK();
    free(mca_osc_ib_windows);
    mca_osc_ib_windows = NULL;
    mca_osc_ib_window_slots = 0;
    OSC_IB_UNLOCK();
}

/* An unlock, for one, is never answered. It must not arrive after its window has gone. */
static void confirm_all_requests(mca_osc_ib_window_t *window)
{
    mca_osc_ib_peer_t *peer;
    SLIST_FOREACH (peer, &window->contacted, in_window) {
        if (peer->got_requests) {
            ++peer->messages.issued;
            mca_osc_ib_mark_busy(peer);
        }
    }
    mca_osc_ib_flush_window(window, false);
}

static int free_window(ompi_win_t *win)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    /* MPI_Finalize frees the windows that the program has left, in no agreed order. */
    bool is_left = OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT == ompi_mpi_state;
    OSC_IB_LOCK();
    if (!is_left && !window->is_closed) {
        if (OSC_IB_NO_EPOCH != window->access || window->is_posted || window->is_fence_used) {
            return mca_osc_ib_unlock_with(MPI_ERR_RMA_SYNC);
        }
        confirm_all_requests(window);
    }
    is_left |= window->is_closed;
    OSC_IB_UNLOCK();
    if (!is_left && OMPI_SUCCESS == mca_osc_ib_barrier(window)) {
        destroy(window);
        return OMPI_SUCCESS;
    }
    /* Messages and RDMA may yet arrive, so it keeps its number and its memory until finalize. */
    OSC_IB_LOCK();
    mca_osc_ib_close(window);
    OSC_IB_UNLOCK();
    leave_communicator(window);
    return OMPI_SUCCESS;
}

static int shared_query(ompi_win_t *win, int rank, size_t *size, mca_osc_ib_unit_t *unit,
                        void *pointer)
{
    const mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    /* Later standards let a program ask about any window but a dynamic one. */
    if (MPI_VERSION >= 4 ? window->is_dynamic : MPI_WIN_FLAVOR_SHARED != win->w_flavor) {
        return MPI_ERR_RMA_FLAVOR;
    }
    if (MPI_PROC_NULL == rank) {
        for (rank = 0; rank < window->size - 1 && 0 == window->parts[rank].size; ++rank) {
        }
    }
    *(char **) pointer = NULL;
    *size = NULL != mca_osc_ib_memory_of(window, rank, pointer) ? window->parts[rank].size : 0;
    *unit = (mca_osc_ib_unit_t) window->parts[rank].unit;
    return OMPI_SUCCESS;
}

/* Accumulates are always ordered and atomic, so of the standard's hints only this one matters. */
static mca_osc_ib_info_text_t on_hint(opal_infosubscriber_t *win, mca_osc_ib_info_text_t key,
                                      mca_osc_ib_info_text_t value)
{
    if (0 == strcmp(key, "no_locks")) {
        bool forbids = opal_str_to_bool(value);
        mca_osc_ib_window_of((ompi_win_t *) win)->forbids_locks = forbids;
        return forbids ? "true" : "false";
    }
    return value;
}

/* MPI_Win_get_info shows only the hints that have a subscriber. */
static void subscribe_to_hints(ompi_win_t *win)
{
    static const mca_osc_ib_info_text_t defaults[][2]
        = {{"no_locks", "false"},       {"accumulate_ordering", "rar,raw,war,waw"},
           {"same_size", "false"},      {"accumulate_ops", "same_op_no_op"},
           {"same_disp_unit", "false"}, {"alloc_shared_noncontig", "false"}};
    for (size_t i = 0; i < sizeof(defaults) / sizeof(*defaults); ++i) {
        (void) opal_infosubscribe_subscribe(&win->super, defaults[i][0], defaults[i][1], on_hint);
    }
}

/* Returns false if there is no memory. */
static bool find_memory(mca_osc_ib_window_t *window, void **base, size_t size, opal_info_t *info)
{
    int flavor = window->win->w_flavor, found;
    if (MPI_WIN_FLAVOR_CREATE == flavor || window->is_dynamic) {
        mca_osc_ib_memory_adopt(window, window->is_dynamic ? NULL : *base);
        return true;
    }
    size_t alignment = 1;
    bool apart = false;
    mca_osc_ib_read_alignment(info, &alignment);
    (void) opal_info_get_bool(info, "alloc_shared_noncontig", &apart, &found);
    bool is_shared = MPI_WIN_FLAVOR_SHARED == flavor;
    bool has_memory = mca_osc_ib_memory_allocate(window, size, alignment, is_shared && !apart);
    *base = window->base;
    return has_memory && (!is_shared || 1 == window->size || window->segment.count == window->size);
}

/* Memory that cannot be pinned is served by messages. */
static void pin(mca_osc_ib_window_t *window, mca_osc_ib_part_t *part)
{
    if (0 == part->size || !part->has_core || part->has_failed || 1 == window->size
        || window->segment.count == window->size) {
        return;
    }
    window->region = mca_osc_ib_core.register_window(window->base, part->size);
    part->is_pinned = NULL != window->region;
    part->lacks_room = !part->is_pinned && ENOMEM == errno;
    if (part->is_pinned) {
        part->keys = window->region->keys;
    }
}

/* Returns an error that all ranks share. Of those who lack room, only the first tells the user. */
static int exchange_parts(mca_osc_ib_window_t *window)
{
    ompi_communicator_t *comm = window->comm;
    int rc = comm->c_coll->coll_allgather(MPI_IN_PLACE, 0, MPI_BYTE, window->parts,
                                          sizeof(*window->parts), MPI_BYTE, comm,
                                          comm->c_coll->coll_allgather_module);
    int teller = -1;
    for (int rank = window->size - 1; OMPI_SUCCESS == rc && rank >= 0; --rank) {
        teller = window->parts[rank].lacks_room ? rank : teller;
        if (window->parts[rank].has_failed) {
            rc = MPI_WIN_FLAVOR_SHARED == window->win->w_flavor ? MPI_ERR_RMA_SHARED
                                                                : MPI_ERR_NO_MEM;
        }
    }
    if (OMPI_SUCCESS == rc && window->rank == teller) {
        mca_osc_ib_core.tell_of_unpinned_window(window->parts[teller].size);
    }
    return rc;
}

static mca_osc_ib_window_t *new_window(ompi_win_t *win, ompi_communicator_t *comm)
{
    mca_osc_ib_window_t *window = OSC_IB_NEW(mca_osc_ib_window_t);
    window->super.osc_win_shared_query = shared_query;
    window->super.osc_win_attach = mca_osc_ib_attach;
    window->super.osc_win_detach = mca_osc_ib_detach;
    window->super.osc_free = free_window;
    mca_osc_ib_access_describe(&window->super);
    mca_osc_ib_active_describe(&window->super);
    mca_osc_ib_passive_describe(&window->super);
    window->win = win;
    window->comm = comm;
    window->rank = ompi_comm_rank(comm);
    window->size = ompi_comm_size(comm);
    window->is_dynamic = MPI_WIN_FLAVOR_DYNAMIC == win->w_flavor;
    window->epoch = 1;
    window->parts = mca_btl_ib_check_allocation(calloc(window->size, sizeof(*window->parts)));
    window->peers = mca_btl_ib_check_allocation(calloc(window->size, sizeof(void *)));
    TAILQ_INIT(&window->queue);
    return window;
}

int mca_osc_ib_window_create(ompi_win_t *win, void **base, size_t size, size_t unit,
                             ompi_communicator_t *comm, opal_info_t *info)
{
    ompi_communicator_t *own;
    int rc = ompi_comm_dup(comm, &own);
    if (OMPI_SUCCESS != rc) {
        return rc;
    }
    mca_osc_ib_window_t *window = new_window(win, own);
    rc = mca_osc_ib_relay_open(window);
    add_to_table(window);
    mca_osc_ib_part_t *part = &window->parts[window->rank];
    part->has_failed = !find_memory(window, base, size, info) || OMPI_SUCCESS != rc;
    part->base = (uintptr_t) window->base;
    part->size = size;
    part->unit = unit;
    part->number = window->number;
    part->has_core = mca_osc_ib_has_core();
    pin(window, part);
    if (OMPI_SUCCESS == (rc = exchange_parts(window))) {
        OSC_IB_LOCK();
        window->self = mca_osc_ib_peer_add(window, window->rank, NULL);
        OSC_IB_UNLOCK();
        /* No request may arrive at a rank that does not know all the parts yet. */
        rc = mca_osc_ib_barrier(window);
    }
    if (OMPI_SUCCESS != rc) {
        destroy(window);
        return rc;
    }
    win->w_osc_module = &window->super;
    subscribe_to_hints(win);
    return OMPI_SUCCESS;
}
