/* What Open MPI finds when it loads mca_pml_ib.so. It is never chosen unless it is named. */
#include "pml_ib/pml_ib_arrive.h"
#include "pml_ib/pml_ib_btl_route.h"
#include "pml_ib/pml_ib_receive.h"
#include "pml_ib/pml_ib_send.h"
#include "pml_ib/pml_ib_unexpected.h"

#include "btl_ib/btl/btl_ib_abi_mpi.h"
#include "btl_ib/btl/btl_ib_release.h"

#include "ompi/mca/pml/base/base.h"
#include "opal/mca/btl/base/base.h"

enum {
    PRIORITY = 20,
    UNEXPECTED_LIMIT = 64 << 20,
};

__attribute__((visibility("default"))) extern mca_pml_base_component_t mca_pml_ib_component;
static bool has_bml, is_enabled;

/* The BTL of ib has said what is wrong before it calls this, and most others do too. */
static void on_btl_error(mca_btl_base_module_t *btl, int32_t flags, opal_proc_t *proc, char *text)
{
    (void) proc;
    const char *name = btl->btl_component->btl_version.mca_component_name;
    if (!(flags & MCA_BTL_ERROR_FLAGS_FATAL)) {
        return;
    }
    if (0 != strcmp(name, "ib")) {
        mca_btl_ib_give_up("has lost a peer of the %s BTL (%s). See what that BTL has said above.",
                           name, NULL != text ? text : "no reason given");
    }
    ompi_rte_abort(-1, NULL);
}

static int add_procs(ompi_proc_t **procs, size_t count)
{
    if (0 == count) {
        return OMPI_SUCCESS;
    }
    opal_bitmap_t reachable;
    OBJ_CONSTRUCT(&reachable, opal_bitmap_t);
    int error = opal_bitmap_init(&reachable, (int) count);
    error = OMPI_SUCCESS != error ? error : mca_pml_base_pml_check_selected("ib", procs, count);
    error = OMPI_SUCCESS != error ? error : mca_bml.bml_add_procs(count, procs, &reachable);
    error = OMPI_SUCCESS != error ? error : mca_pml_ib_listen_to_btls();
    error = OMPI_SUCCESS != error ? error : mca_bml.bml_register_error(on_btl_error);
    OBJ_DESTRUCT(&reachable);
    return error;
}

static int del_procs(ompi_proc_t **procs, size_t count)
{
    return mca_bml.bml_del_procs(count, procs);
}

static int enable(bool is_wanted)
{
    if (is_wanted && !is_enabled) {
        is_enabled = true;
        mca_pml_ib.plain_flag = mca_pml_ib_has_accelerator() ? 0 : OPAL_DATATYPE_FLAG_NO_GAPS;
        mca_pml_ib_comms_open();
        mca_pml_ib_requests_open();
        mca_pml_ib_unexpected_open();
    }
    return OMPI_SUCCESS;
}

static int add_comm(ompi_communicator_t *comm)
{
    mca_pml_ib_long_name_t name;
    if (mca_pml_ib_name_of(comm, &name) >= PML_IB_LONG_NAME) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    PML_IB_LOCK();
    comm->c_pml_comm = mca_pml_ib_comm_create(comm);
    mca_pml_ib_deliver_early();
    mca_pml_ib_leave();
    return OMPI_SUCCESS;
}

static int del_comm(ompi_communicator_t *comm)
{
    PML_IB_LOCK();
    if (!mca_pml_ib.is_closed) {
        mca_pml_ib_drop_unexpected(comm->c_pml_comm);
    }
    mca_pml_ib_comm_destroy(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    PML_IB_UNLOCK();
    return OMPI_SUCCESS;
}

static int start(size_t count, ompi_request_t **requests)
{
    int error = OMPI_SUCCESS;
    for (size_t i = 0; i < count && OMPI_SUCCESS == error; ++i) {
        mca_pml_ib_request_t *request = (mca_pml_ib_request_t *) requests[i];
        if (NULL == request || OMPI_REQUEST_PML != request->super.req_type) {
            continue;
        }
        if (PML_IB_RECEIVE == request->mode) {
            mca_pml_ib_start_receive(request);
        } else {
            error = mca_pml_ib_start_send(request);
        }
    }
    return error;
}

static int dump(ompi_communicator_t *comm, int verbose)
{
    (void) comm, (void) verbose;
    return OMPI_ERR_NOT_SUPPORTED;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = add_procs,
    .pml_del_procs = del_procs,
    .pml_enable = enable,
    .pml_add_comm = add_comm,
    .pml_del_comm = del_comm,
    .pml_irecv_init = mca_pml_ib_irecv_init,
    .pml_irecv = mca_pml_ib_irecv,
    .pml_recv = mca_pml_ib_recv,
    .pml_isend_init = mca_pml_ib_isend_init,
    .pml_isend = mca_pml_ib_isend,
    .pml_send = mca_pml_ib_send,
    .pml_iprobe = mca_pml_ib_iprobe,
    .pml_probe = mca_pml_ib_probe,
    .pml_start = start,
    .pml_improbe = mca_pml_ib_improbe,
    .pml_mprobe = mca_pml_ib_mprobe,
    .pml_imrecv = mca_pml_ib_imrecv,
    .pml_mrecv = mca_pml_ib_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = PML_IB_LONG_NAME - 1,
    .pml_max_tag = INT_MAX,
};

static int component_register(void)
{
    const char *selection = ompi_pml_base_framework.framework_selection;
    bool is_named = NULL != selection && '\0' != selection[0] && '^' != selection[0];
    if (!mca_btl_ib_abi_fits_mpi("mca_pml_ib.so", is_named)) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    mca_pml_ib.unexpected_limit = UNEXPECTED_LIMIT;
    (void) mca_base_component_var_register(
        &mca_pml_ib_component.pmlm_version, "unexpected_limit",
        "Bytes that a rank keeps of one sender's messages on one communicator, before that sender "
        "has to wait for the receives",
        MCA_BASE_VAR_TYPE_SIZE_T, NULL, 0, 0, OPAL_INFO_LVL_4, MCA_BASE_VAR_SCOPE_READONLY,
        &mca_pml_ib.unexpected_limit);
    return OMPI_SUCCESS;
}

static bool a_btl_needs_every_proc(void)
{
    bool does = false;
    mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH (selected, &mca_btl_base_modules_initialized,
                       mca_btl_base_selected_module_t) {
        does |= 0 != (selected->btl_module->btl_flags & MCA_BTL_FLAGS_SINGLE_ADD_PROCS);
    }
    return does;
}

static mca_pml_base_module_t *component_init(int *priority, bool progress_threads, bool mpi_threads)
{
    if (mca_btl_ib_tolerates_faults()) {
        mca_btl_ib_give_up(
            "was started with ULFM, which pml ib does not serve. Use --mca pml ob1.");
    }
    has_bml = OMPI_SUCCESS == mca_base_framework_open(&ompi_bml_base_framework, 0);
    if (!has_bml || OMPI_SUCCESS != mca_bml_base_init(progress_threads, mpi_threads)) {
        return NULL;
    }
    mca_pml_ib.core = mca_btl_ib_core_or_lock();
    mca_pml_ib.is_closed = false;
    if (NULL != mca_pml_ib.core.set_handler) {
        mca_pml_ib_listen_to_core();
    }
    module.pml_flags
        = PML_IB_FLAGS | (a_btl_needs_every_proc() ? MCA_PML_BASE_FLAG_REQUIRE_WORLD : 0);
    *priority = PRIORITY;
    return &module;
}

static int component_finalize(void)
{
    mca_pml_ib.is_closed = true;
    mca_pml_ib_btl_route_close();
    if (is_enabled) {
        is_enabled = false;
        mca_pml_ib_drop_early();
        mca_pml_ib_unexpected_close();
        mca_pml_ib_requests_close();
        mca_pml_ib_comms_close();
    }
    return mca_bml.bml_finalize();
}

static int component_close(void)
{
    bool had_bml = has_bml;
    has_bml = false;
    return had_bml ? mca_base_framework_close(&ompi_bml_base_framework) : OMPI_SUCCESS;
}

mca_pml_base_component_t mca_pml_ib_component = {
    .pmlm_version
    = {PML_IB_BASE_VERSION, .mca_component_name = "ib", BTL_IB_COMPONENT_VERSION,
       .mca_close_component = component_close, .mca_register_component_params = component_register},
    .pmlm_init = component_init,
    .pmlm_finalize = component_finalize,
};

#ifdef MCA_BASE_COMPONENT_INIT
MCA_BASE_COMPONENT_INIT(ompi, pml, ib)
#endif
