/* The one place that knows how the PML interfaces of Open MPI 4.1, 5.0 and 6.0 differ. */
#ifndef MCA_PML_IB_COMPAT_H
#define MCA_PML_IB_COMPAT_H

/* ThreadSanitizer cannot follow the fences in Open MPI's inline functions. Our lock orders all that
 * it sees. */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#    pragma GCC diagnostic ignored "-Wtsan"
#endif

#include "ompi_config.h"

#include "btl_ib/btl/btl_ib_compat.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/runtime/mpiruntime.h"

#if OMPI_MAJOR_VERSION >= 5
#    include "opal/mca/accelerator/base/base.h"
#    define PML_IB_BASE_VERSION MCA_PML_BASE_VERSION_2_1_0
#    define PML_IB_FLAGS        MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID
#    define PML_IB_BTL_CALLBACK(name, descriptor)                                                  \
        static void name(mca_btl_base_module_t *btl __attribute__((unused)),                       \
                         const mca_btl_base_receive_descriptor_t *(descriptor))
#    define PML_IB_BTL_TAG(descriptor) (descriptor)->tag
#else
#    define PML_IB_BASE_VERSION MCA_PML_BASE_VERSION_2_0_0
#    define PML_IB_FLAGS        0
#    define PML_IB_BTL_CALLBACK(name, descriptor)                                                  \
        static void name(mca_btl_base_module_t *btl __attribute__((unused)),                       \
                         mca_btl_base_tag_t btl_tag, mca_btl_base_descriptor_t *(descriptor),      \
                         void *unused __attribute__((unused)))
#    define PML_IB_BTL_TAG(descriptor) btl_tag
#endif

/* A communicator that comes from a session has a different index at each rank, and a long name that
 * is the same at all. */
typedef struct {
    uint64_t words[2];
} mca_pml_ib_long_name_t;

/* Returns the communicator's index, or -1 and its long name. */
static inline int mca_pml_ib_name_of(const ompi_communicator_t *comm, mca_pml_ib_long_name_t *name)
{
#if OMPI_MAJOR_VERSION >= 5
    *name = (mca_pml_ib_long_name_t){{comm->c_contextid.cid_base, comm->c_contextid.cid_sub.u64}};
    return OMPI_COMM_IS_GLOBAL_INDEX(comm) ? (int) comm->c_index : -1;
#else
    (void) name;
    return (int) comm->c_contextid;
#endif
}

/* Whether a buffer can be in a GPU's memory, which only the convertor may touch. */
static inline bool mca_pml_ib_has_accelerator(void)
{
#if OMPI_MAJOR_VERSION >= 5
    return 0
           != strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name,
                     "null");
#else
    return OPAL_CUDA_SUPPORT;
#endif
}

/* Room in the buffer of MPI_Buffer_attach, or NULL. */
static inline void *mca_pml_ib_bsend_alloc(ompi_communicator_t *comm, size_t size)
{
#if OMPI_MAJOR_VERSION >= 6
    return mca_pml_base_bsend_request_alloc_buf(comm, size);
#else
    (void) comm;
    return mca_pml_base_bsend_request_alloc_buf(size);
#endif
}

static inline void mca_pml_ib_bsend_free(ompi_communicator_t *comm, void *room)
{
#if OMPI_MAJOR_VERSION >= 6
    (void) mca_pml_base_bsend_request_free(comm, room);
#else
    (void) comm;
    (void) mca_pml_base_bsend_request_free(room);
#endif
}

#endif
