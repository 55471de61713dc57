#include "btl_ib/btl/btl_ib_error.h"

#include <unistd.h>

static mca_btl_base_module_error_cb_fn_t error_callback;

void mca_btl_ib_on_fault(mca_btl_ib_endpoint_t *peer, const char *line)
{
    /* There is no callback without ob1, and at finalize ob1 has gone already. */
    bool has_ob1 = NULL != error_callback && !mca_btl_ib_finalizing;
    if (has_ob1 && NULL != peer && mca_btl_ib_tolerates_faults()) {
        mca_btl_ib_say("%s The peer counts as failed, and the job goes on.", line);
        error_callback(&mca_btl_ib_module, MCA_BTL_ERROR_FLAGS_FATAL,
                       opal_proc_for_name(mca_btl_ib_endpoint_name(peer)), "ib");
        return;
    }
    mca_btl_ib_say("%s Ending the job.", line);
    if (has_ob1) {
        error_callback(&mca_btl_ib_module, MCA_BTL_ERROR_FLAGS_FATAL, NULL, NULL);
    }
    _exit(EXIT_FAILURE); /* the callback returns once MPI_Finalize has begun */
}

int mca_btl_ib_register_error(mca_btl_base_module_t *module,
                              mca_btl_base_module_error_cb_fn_t callback)
{
    (void) module;
    error_callback = callback;
    return OPAL_SUCCESS;
}
