/* What Open MPI finds when it loads mca_btl_ib.so. */
#include "btl_ib/btl/btl_ib_error.h"
#include "btl_ib/btl/btl_ib_module.h"
#include "btl_ib/btl/btl_ib_params.h"
#include "btl_ib/btl/btl_ib_pvars.h"
#include "btl_ib/btl/btl_ib_release.h"

#include "opal/mca/btl/base/base.h"

#include <stdio.h>
#include <stdlib.h>

static bool fits_this_open_mpi(void)
{
    if (!mca_btl_ib_is_our_version()) {
        mca_btl_ib_say(
            "this mca_btl_ib.so was built for Open MPI %d.%d and cannot run in %s; build it "
            "again against this Open MPI",
            OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, opal_version_string);
        return false;
    }
    if (!mca_btl_ib_has_our_layout()) {
        mca_btl_ib_say("this mca_btl_ib.so was built for an Open MPI %d.%d with other configure "
                       "options, such as --enable-debug; build it again against this Open MPI",
                       OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
        return false;
    }
    return true;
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

static bool publish(void *record, size_t size)
{
    int rc;
    OPAL_MODEX_SEND(rc, BTL_IB_MODEX_SCOPE, &mca_btl_ib_component.btl_version, record, size);
    if (0 == rc && rounds > 1) {
        OPAL_MODEX_SEND_STRING(rc, BTL_IB_MODEX_SCOPE, round_key, record, size);
    }
    return 0 == rc;
}

static bool fetch_record(opal_process_name_t name, void **bytes, size_t *size)
{
    int rc;
    if (rounds > 1 && OPAL_PROC_MY_NAME.jobid == name.jobid) {
        OPAL_MODEX_RECV_STRING(rc, round_key, &name, bytes, size);
    } else {
        OPAL_MODEX_RECV(rc, &mca_btl_ib_component.btl_version, &name, bytes, size);
    }
    return 0 == rc;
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
                                      .on_fault = mca_btl_ib_on_fault};
    void *record;
    size_t record_size;
    mca_btl_base_module_t **modules = malloc(sizeof(mca_btl_base_module_t *));
    if (NULL == modules || !read_settings()
        || NULL == (record = mca_btl_ib_open(&owner, &record_size))) {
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

mca_btl_base_component_t mca_btl_ib_component = {
    .btl_version
    = {MCA_BTL_DEFAULT_VERSION("ib"), .mca_open_component = component_open,
       .mca_close_component = component_close, .mca_register_component_params = component_register},
    .btl_init = component_init,
    .btl_progress = mca_btl_ib_progress,
};

#ifdef MCA_BASE_COMPONENT_INIT
MCA_BASE_COMPONENT_INIT(opal, btl, ib)
#endif
