/* What osc ib and pml ib compare with the loaded libmpi. The BTL cannot: it lies below libmpi. */
#ifndef MCA_BTL_IB_ABI_MPI_H
#define MCA_BTL_IB_ABI_MPI_H

#include "ompi_config.h"

#include "btl_ib/btl/btl_ib_abi.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/group/group.h"
#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/op/base/functions.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/message/message.h"
#include "ompi/op/op.h"
#include "ompi/request/request.h"
#include "ompi/runtime/params.h"
#include "ompi/win/win.h"

/* Names what differs, or returns NULL. ompi_proc_t is left out: it ends in a slot for each kind of
 * transport that was built, and we use only the first, which is always the BML's. */
static inline const char *mca_btl_ib_abi_mpi_difference(void)
{
#if OMPI_MAJOR_VERSION < 6 /* later ones do not export it */
    /* This changes how inline code finds a peer, and the size of nothing. */
    if (OMPI_GROUP_SPARSE != ompi_have_sparse_group_storage) {
        return "OMPI_GROUP_SPARSE";
    }
#endif
    const mca_btl_ib_abi_fact_t facts[] = {BTL_IB_ABI_CLASS(ompi_communicator_t),
                                           BTL_IB_ABI_CLASS(ompi_group_t),
                                           BTL_IB_ABI_CLASS(ompi_datatype_t),
                                           BTL_IB_ABI_CLASS(ompi_op_t),
                                           BTL_IB_ABI_CLASS(ompi_request_t),
                                           BTL_IB_ABI_CLASS(ompi_message_t),
                                           BTL_IB_ABI_CLASS(ompi_win_t),
                                           BTL_IB_ABI_CLASS(mca_bml_base_endpoint_t),
                                           BTL_IB_ABI_VARIABLE(mca_pml),
                                           BTL_IB_ABI_VARIABLE(mca_bml),
                                           BTL_IB_ABI_VARIABLE(ompi_op_ddt_map),
                                           BTL_IB_ABI_VARIABLE(ompi_op_base_functions),
                                           {0}};
    return mca_btl_ib_abi_first_difference(facts);
}

/* Whether the component in `file` may run. What differs in OPAL is for the BTL to tell. */
static inline bool mca_btl_ib_abi_fits_mpi(const char *file, bool would_be_missed)
{
    if (NULL != mca_btl_ib_abi_opal_difference()) {
        return false;
    }
    const char *difference = mca_btl_ib_abi_mpi_difference();
    if (NULL != difference && would_be_missed) {
        mca_btl_ib_abi_decline(file, difference);
    }
    return NULL == difference;
}

#endif
