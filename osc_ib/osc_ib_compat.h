/* The one place that knows how the one-sided interfaces of Open MPI 4.1, 5.0 and 6.0 differ. */
#ifndef MCA_OSC_IB_COMPAT_H
#define MCA_OSC_IB_COMPAT_H

/* ThreadSanitizer cannot follow the fences in Open MPI's inline functions, or those that order our
 * stores against other processes. Between threads, the lock does that. */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#    pragma GCC diagnostic ignored "-Wtsan"
#endif

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

#if OMPI_MAJOR_VERSION >= 6
#    define OSC_IB_BASE_VERSION OMPI_OSC_BASE_VERSION_4_0_0
typedef size_t mca_osc_ib_count_t;
typedef ptrdiff_t mca_osc_ib_unit_t;
#else
#    define OSC_IB_BASE_VERSION OMPI_OSC_BASE_VERSION_3_0_0
typedef int mca_osc_ib_count_t;
typedef int mca_osc_ib_unit_t;
#endif

#if OMPI_MAJOR_VERSION >= 5
#    include "opal/mca/accelerator/accelerator.h"
typedef const char *mca_osc_ib_info_text_t;
#else
typedef char *mca_osc_ib_info_text_t;
#endif

#ifdef MPI_ERR_PROC_FAILED
#    define OSC_IB_ERR_PEER_LOST MPI_ERR_PROC_FAILED
#else
#    define OSC_IB_ERR_PEER_LOST MPI_ERR_OTHER
#endif

/* Whether ULFM knows of a failed process in the communicator. */
static inline bool mca_osc_ib_has_failure(ompi_communicator_t *comm)
{
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
    return !ompi_comm_is_any_source_enabled(comm);
#else
    (void) comm;
    return false;
#endif
}

static inline bool mca_osc_ib_is_on_device(const void *address)
{
#if OMPI_MAJOR_VERSION >= 5
    int device;
    uint64_t flags;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
#else
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    (void) opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &opal_datatype_uint1,
                                                    1, address, 0, &convertor);
    bool is_on_device = convertor.flags & CONVERTOR_CUDA;
    OBJ_DESTRUCT(&convertor);
    return is_on_device;
#endif
}

/* Raises `alignment` to what the info key mpi_minimum_memory_alignment asks for. */
static inline void mca_osc_ib_read_alignment(opal_info_t *info, size_t *alignment)
{
#if OMPI_MAJOR_VERSION >= 5
    size_t wanted = 0;
    ompi_osc_base_set_memory_alignment(info, &wanted);
    *alignment = wanted > *alignment ? wanted : *alignment;
#else
    (void) info, (void) alignment;
#endif
}

#endif
