/* What Open MPI finds when it loads mca_osc_ib.so, and the choice of the windows that it serves. */
#include "osc_ib/osc_ib_apply.h"
#include "osc_ib/osc_ib_landing.h"
#include "osc_ib/osc_ib_pending.h"
#include "osc_ib/osc_ib_receive.h"
#include "osc_ib/osc_ib_send.h"
#include "osc_ib/osc_ib_staging.h"
#include "osc_ib/osc_ib_window.h"

#include "btl_ib/btl/btl_ib_abi_mpi.h"
#include "btl_ib/btl/btl_ib_release.h"

#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/base/base.h"
#include "opal/runtime/opal_progress.h"

#include <pthread.h>
#include <unistd.h>

enum {
    PRIORITY = 110,       /* above osc/rdma and osc/sm */
    SHARED_PRIORITY = 50, /* below osc/sm, which keeps MPI_Win_allocate_shared */
};

static int priority;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static bool is_started;

__attribute__((visibility("default"))) extern ompi_osc_base_component_t mca_osc_ib_component;

static int component_register(void)
{
    if (!mca_btl_ib_abi_fits_mpi("mca_osc_ib.so", true)) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    priority = PRIORITY;
    (void) mca_base_component_var_register(
        &mca_osc_ib_component.osc_version, "priority",
        "The component with the highest priority serves a window", MCA_BASE_VAR_TYPE_INT, NULL, 0,
        0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_ALL_EQ, &priority);
    return OMPI_SUCCESS;
}

static int component_init(bool progress_threads, bool mpi_threads)
{
    (void) progress_threads, (void) mpi_threads;
    return OMPI_SUCCESS;
}

/* Each rank chooses alone, and some may have no usable port. So they vote, and all come here. */
static int component_query(ompi_win_t *win, void **base, size_t size, mca_osc_ib_unit_t unit,
                           ompi_communicator_t *comm, opal_info_t *info, int flavor)
{
    (void) win, (void) unit, (void) info;
    const char *selection = ompi_osc_base_framework.framework_selection;
    bool is_named = NULL != selection && '\0' != selection[0] && '^' != selection[0];
    const char *pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (!is_named && 0 != strcmp(pml, "ob1") && 0 != strcmp(pml, "ib")) {
        return -1;
    }
    if (MPI_WIN_FLAVOR_SHARED == flavor) {
        return priority < SHARED_PRIORITY ? priority : SHARED_PRIORITY;
    }
    enum {
        INDIFFERENT,
        FOR,
        AGAINST
    };
    int vote = is_named || NULL != mca_btl_ib_find_core() ? FOR : INDIFFERENT;
    if (MPI_WIN_FLAVOR_CREATE == flavor && size > 0 && mca_osc_ib_is_on_device(*base)) {
        vote = AGAINST;
    }
    int rc = comm->c_coll->coll_allreduce(MPI_IN_PLACE, &vote, 1, MPI_INT, MPI_MAX, comm,
                                          comm->c_coll->coll_allreduce_module);
    return OMPI_SUCCESS == rc && FOR == vote ? priority : -1;
}

/* A reply that is awaited from that peer would never come, and the program may be in MPI_Wait. */
static void on_loss(mca_btl_ib_watcher_t *watcher, mca_btl_ib_endpoint_t *lost)
{
    (void) watcher;
    for (uint32_t i = 0; i < mca_osc_ib_window_slots; ++i) {
        mca_osc_ib_window_t *window = mca_osc_ib_windows[i];
        for (mca_osc_ib_peer_t *peer = NULL != window ? SLIST_FIRST(&window->contacted) : NULL;
             NULL != peer; peer = SLIST_NEXT(peer, in_window)) {
            if (lost == peer->endpoint) {
                peer->is_lost = true;
                mca_osc_ib_close(window);
            }
        }
    }
}

static void drop(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) from, (void) tag, (void) message, (void) size;
}

static void set_handlers(mca_btl_ib_handler_t *handler)
{
    OSC_IB_LOCK();
    mca_osc_ib_core.set_handler(OSC_IB_REQUEST_TAG, handler, true);
    mca_osc_ib_core.set_handler(OSC_IB_ANSWER_TAG, handler, false);
    OSC_IB_UNLOCK();
}

/* A job pays for none of this until it has a window. */
static void start(void)
{
    static mca_btl_ib_watcher_t watcher = {.on_loss = on_loss};
    const mca_btl_ib_core_t *core = &mca_osc_ib_core;
    mca_osc_ib_core = mca_btl_ib_core_or_lock();
    mca_osc_ib_pid = getpid();
    mca_osc_ib_rejected = NULL;
    mca_osc_ib_apply_open();
    mca_osc_ib_relay_start(mca_osc_ib_on_message);
    if (mca_osc_ib_has_core()) {
        set_handlers(mca_osc_ib_on_message);
        OSC_IB_LOCK();
        core->watch_peers(&watcher);
        OSC_IB_UNLOCK();
        core->listen();
        /* The BML does this only if it sends through ib. A second time changes nothing. */
        (void) opal_progress_register(core->progress);
    }
}

static int component_select(ompi_win_t *win, void **base, size_t size, mca_osc_ib_unit_t unit,
                            ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    (void) flavor;
    pthread_mutex_lock(&starting);
    if (!is_started) {
        start();
        is_started = true;
    }
    pthread_mutex_unlock(&starting);
    opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, ompi_osc_base_framework.framework_output,
                        "osc/ib: serves a window of %d ranks, %s", ompi_comm_size(comm),
                        mca_osc_ib_has_core() ? "over ib" : "without ib in this process");
    *model = MPI_WIN_UNIFIED;
    return mca_osc_ib_window_create(win, base, size, unit, comm, info);
}

static int component_finalize(void)
{
    if (!is_started) {
        return OMPI_SUCCESS;
    }
    is_started = false;
    if (mca_osc_ib_has_core()) {
        set_handlers(drop);
    }
    mca_osc_ib_windows_close();
    mca_osc_ib_relay_stop();
    mca_osc_ib_landing_close();
    mca_osc_ib_staging_close();
    mca_osc_ib_pending_close();
    return OMPI_SUCCESS;
}

ompi_osc_base_component_t mca_osc_ib_component = {
    .osc_version = {OSC_IB_BASE_VERSION, .mca_component_name = "ib", BTL_IB_COMPONENT_VERSION,
                    .mca_register_component_params = component_register},
    .osc_init = component_init,
    .osc_query = component_query,
    .osc_select = component_select,
    .osc_finalize = component_finalize,
};

#ifdef MCA_BASE_COMPONENT_INIT
MCA_BASE_COMPONENT_INIT(ompi, osc, ib)
#endif
