/* What Open MPI finds when it loads mca_btl_ib.so. */
#include "btl_ib/btl/btl_ib_abi.h"
#include "btl_ib/btl/btl_ib_error.h"
#include "btl_ib/btl/btl_ib_modex.h"
#include "btl_ib/btl/btl_ib_module.h"
#include "btl_ib/btl/btl_ib_params.h"
#include "btl_ib/btl/btl_ib_pvars.h"
#include "btl_ib/btl/btl_ib_release.h"
#include "btl_ib/btl/btl_ib_selection.h"

#include "opal/mca/btl/base/base.h"
#include "opal/mca/hwloc/base/base.h"

#include <stdlib.h>

static bool fits_this_open_mpi(void)
{
    const char *difference = mca_btl_ib_abi_opal_difference();
    /* Open MPI hands over its topology, whose structs change with hwloc's major version. */
    if (NULL == difference && HWLOC_API_VERSION >> 16 != hwloc_get_api_version() >> 16) {
        difference = "HWLOC_API_VERSION";
    }
    if (NULL != difference) {
        mca_btl_ib_abi_decline("mca_btl_ib.so", difference);
    }
    return NULL == difference;
}

/* ompi_info calls this too, so it touches no hardware. */
static int component_register(void)
{
    if (!fits_this_open_mpi()) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    mca_btl_ib_module_reset();
    mca_btl_ib_module.btl_component = &mca_btl_ib_component;
    mca_btl_ib_pvars_register(&mca_btl_ib_component.btl_version);
    return mca_btl_ib_params_register(&mca_btl_ib_component.btl_version);
}

static int component_open(void)
{
    mca_btl_ib_log_open(opal_btl_base_framework.framework_output);
    /* Here, because from 5.0 on no BTL is started if the pml parameter leaves ob1 out. */
    mca_btl_ib_yield_to_rival(mca_btl_ib_was_named());
    return OPAL_SUCCESS;
}

static int component_close(void)
{
    mca_btl_ib_log_open(-1);
    return OPAL_SUCCESS;
}

static void on_no_port(const char *reason)
{
    if (mca_btl_ib_is_first_round()) {
        mca_btl_ib_warn_if_left_behind(reason, mca_btl_ib_has_ports);
    }
}

static bool outranks_tcp(void)
{
    mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH (selected, &mca_btl_base_modules_initialized,
                       mca_btl_base_selected_module_t) {
        if (0 == strcmp(selected->btl_component->btl_version.mca_component_name, "tcp")) {
            return selected->btl_module->btl_exclusivity <= mca_btl_ib_module.btl_exclusivity;
        }
    }
    return false;
}

/* A mistake in the settings matters only where ib could have been used, or was asked for. */
static bool read_settings(void)
{
    mca_btl_ib_text_t complaint = {0};
    if (!mca_btl_ib_params_read(&complaint)) {
        if (mca_btl_ib_was_named() || mca_btl_ib_has_device()) {
            mca_btl_ib_say_once_per_host("ib is left out: %s", complaint.text);
        }
        mca_btl_ib_explain("left out: %s", complaint.text);
        return false;
    }
    mca_btl_ib_params_check_spelling(&complaint);
    if (complaint.length > 0 && mca_btl_ib_has_device()) {
        mca_btl_ib_say_once_per_host("%s", complaint.text);
    }
    return true;
}

static mca_btl_base_module_t **component_init(int *count, bool progress_threads, bool mpi_threads)
{
    (void) progress_threads, (void) mpi_threads;
    *count = 0;
    mca_btl_ib_start_round();
    const mca_btl_ib_owner_t owner = {.named = mca_btl_ib_was_named(),
                                      .spans_hosts = mca_btl_ib_ranks_on_other_hosts() > 0,
                                      .fetch_record = mca_btl_ib_fetch_record,
                                      .has_fallback = outranks_tcp,
                                      .on_no_port = on_no_port,
                                      .on_fault = mca_btl_ib_on_fault};
    void *record;
    size_t record_size;
    mca_btl_base_module_t **modules = malloc(sizeof(mca_btl_base_module_t *));
    if (NULL == modules || !read_settings()
        || NULL == (record = mca_btl_ib_open(&owner, &record_size))) {
        mca_btl_ib_publish_no_record();
        free(modules);
        return NULL;
    }
    mca_btl_ib_module_open();
    if (!mca_btl_ib_publish(record, record_size)) {
        mca_btl_ib_explain("left out: the start-up record could not be published");
        mca_btl_ib_module.btl_finalize(&mca_btl_ib_module);
        free(modules);
        return NULL;
    }
    modules[(*count)++] = &mca_btl_ib_module;
    return modules;
}

/* Our version takes the place of the default one. */
#pragma GCC diagnostic ignored "-Woverride-init"
mca_btl_base_component_t mca_btl_ib_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("ib"), BTL_IB_COMPONENT_VERSION,
                    .mca_open_component = component_open, .mca_close_component = component_close,
                    .mca_register_component_params = component_register},
    .btl_init = component_init,
    .btl_progress = mca_btl_ib_progress,
};

#ifdef MCA_BASE_COMPONENT_INIT
MCA_BASE_COMPONENT_INIT(opal, btl, ib)
#endif
