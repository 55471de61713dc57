/* What Open MPI finds when it loads mca_btl_ib.so. */
#include "btl_ib/btl/btl_ib_abi.h"
#include "btl_ib/btl/btl_ib_error.h"
#include "btl_ib/btl/btl_ib_module.h"
#include "btl_ib/btl/btl_ib_params.h"
#include "btl_ib/btl/btl_ib_pvars.h"
#include "btl_ib/btl/btl_ib_release.h"
#include "btl_ib/btl/btl_ib_selection.h"

#include "opal/mca/btl/base/base.h"
#include "opal/mca/hwloc/base/base.h"

#include <stdio.h>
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

/* A process that ends its last MPI session and starts another publishes a new record. Other hosts
 * may go on seeing the old value of a key, so later rounds have keys of their own. All ranks of a
 * job count the same rounds, and the count lasts because this file is never unloaded. */
static unsigned rounds;
static char round_key[32];

/* The first round's key holds Open MPI's version and not ours, so that two releases of ib find each
 * other's records and can say that they differ. */
static const mca_base_component_t first_key = {MCA_BTL_DEFAULT_VERSION("ib")};

static bool publish(void *record, size_t size)
{
    int rc;
    OPAL_MODEX_SEND(rc, BTL_IB_MODEX_SCOPE, &first_key, record, size);
    if (0 == rc && rounds > 1) {
        OPAL_MODEX_SEND_STRING(rc, BTL_IB_MODEX_SCOPE, round_key, record, size);
    }
    return 0 == rc;
}

/* From 5.0 on, asking for a key that a rank never publishes waits for ever. So a rank without ports
 * publishes this in place of a record. */
static char no_record;

static bool is_record(int rc, size_t size)
{
    return 0 == rc && size > sizeof(no_record);
}

static bool fetch_record(opal_process_name_t name, void **bytes, size_t *size)
{
    int rc;
    if (rounds > 1 && OPAL_PROC_MY_NAME.jobid == name.jobid) {
        OPAL_MODEX_RECV_STRING(rc, round_key, &name, bytes, size);
    } else {
        OPAL_MODEX_RECV(rc, &first_key, &name, bytes, size);
    }
    return is_record(rc, *size);
}

/* ib may not even be installed on that rank's host, so this waits only briefly, and only once. */
static bool has_ports(opal_process_name_t name)
{
#if OPAL_MAJOR_VERSION >= 5
    static bool has_waited;
    if (has_waited) {
        return false;
    }
    pmix_proc_t rank;
    pmix_info_t timeout;
    pmix_value_t *value = NULL;
    int seconds = 2;
    OPAL_PMIX_CONVERT_NAME(&rank, &name);
    PMIX_INFO_LOAD(&timeout, PMIX_TIMEOUT, &seconds, PMIX_INT);
    char *key = mca_base_component_to_string(&first_key);
    int rc = NULL != key ? PMIx_Get(&rank, key, &timeout, 1, &value) : PMIX_ERR_NOMEM;
    free(key);
    has_waited = PMIX_ERR_TIMEOUT == rc;
    bool found = NULL != value && is_record(rc, value->data.bo.size);
    if (NULL != value) {
        PMIX_VALUE_RELEASE(value);
    }
#else
    void *bytes = NULL;
    size_t size = 0;
    bool found = fetch_record(name, &bytes, &size);
    free(bytes);
#endif
    return found;
}

static void on_no_port(const char *reason)
{
    if (1 == rounds) {
        mca_btl_ib_warn_if_left_behind(reason, has_ports);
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
    (void) snprintf(round_key, sizeof(round_key), "btl.ib.round.%u", ++rounds);
    const mca_btl_ib_owner_t owner = {.named = mca_btl_ib_was_named(),
                                      .spans_hosts = mca_btl_ib_ranks_on_other_hosts() > 0,
                                      .fetch_record = fetch_record,
                                      .has_fallback = outranks_tcp,
                                      .on_no_port = on_no_port,
                                      .on_fault = mca_btl_ib_on_fault};
    void *record;
    size_t record_size;
    mca_btl_base_module_t **modules = malloc(sizeof(mca_btl_base_module_t *));
    if (NULL == modules || !read_settings()
        || NULL == (record = mca_btl_ib_open(&owner, &record_size))) {
        (void) publish(&no_record, sizeof(no_record));
        free(modules);
        return NULL;
    }
    mca_btl_ib_module_open();
    if (!publish(record, record_size)) {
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
