/* The one place that knows how Open MPI 4.1, 5.0 and 6.0 differ. */
#ifndef MCA_BTL_IB_COMPAT_H
#define MCA_BTL_IB_COMPAT_H

#include "opal_config.h"

#include "btl_ib/btl_ib_core.h"

#include "opal/class/opal_free_list.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/mca/base/mca_base_framework.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#include <string.h>

#if BTL_VERSION >= 330
#    include "opal/mca/pmix/pmix-internal.h"
#    include "opal/mca/threads/mutex.h"
#    define BTL_IB_MODEX_SCOPE PMIX_GLOBAL
#else
#    include "opal/mca/pmix/pmix.h"
#    include "opal/threads/mutex.h"
#    define BTL_IB_MODEX_SCOPE                   OPAL_PMIX_GLOBAL
#    define MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION 0
#endif

/* From 5.0 on, ob1 puts a communicator's name in front of the first messages on it. The receiver
 * replies with a message that holds the name alone, so that later ones can use a short number. */
enum {
    BTL_IB_OB1_TAG_CID = MCA_BTL_TAG_PML + 10,
    BTL_IB_OB1_BARE_CID_SIZE = 32,
};

/* Whether the convertor's data is contiguous, and memcpy can read it. Open MPI 4.1 counts a GPU's
 * memory as needing buffers, and later releases do not. */
BTL_IB_INLINE bool mca_btl_ib_is_plain(const opal_convertor_t *convertor)
{
#if OPAL_MAJOR_VERSION >= 5
    if (opal_convertor_on_device(convertor)) {
        return false;
    }
#endif
    return !opal_convertor_need_buffers(convertor);
}

/* Returns the bytes packed. With `to` pointing at NULL nothing is copied, and it is set to where
 * the data lies. */
static inline size_t mca_btl_ib_pack(opal_convertor_t *convertor, void **to, size_t size)
{
    struct iovec space = {.iov_base = *to, .iov_len = size};
    uint32_t count = 1;
    (void) opal_convertor_pack(convertor, &space, &count, &size);
    *to = space.iov_base;
    return size;
}

/* Whether the job was started with ULFM, and so wants to outlive a failed process. */
static inline bool mca_btl_ib_tolerates_faults(void)
{
    const bool *enabled = NULL;
    int index;
    return OPAL_SUCCESS == mca_base_var_find_by_name("mpi_ft_enable", &index)
           && OPAL_SUCCESS == mca_base_var_get_value(index, &enabled, NULL, NULL) && NULL != enabled
           && *enabled;
}

/* Hands a message to whoever registered its tag, which must have a callback. */
BTL_IB_INLINE void mca_btl_ib_dispatch(mca_btl_base_module_t *module,
                                       struct mca_btl_base_endpoint_t *endpoint, uint8_t tag,
                                       void *data, size_t length)
{
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = data, .seg_len = length};
#if BTL_VERSION >= 330
    mca_btl_base_receive_descriptor_t descriptor = {.endpoint = endpoint,
                                                    .des_segments = &segment,
                                                    .des_segment_count = 1,
                                                    .tag = tag,
                                                    .cbdata = handler->cbdata};
    handler->cbfunc(module, &descriptor);
#else
    (void) endpoint;
    mca_btl_base_descriptor_t descriptor; /* receivers read these two fields only */
    descriptor.des_segments = &segment;
    descriptor.des_segment_count = 1;
    handler->cbfunc(module, tag, &descriptor, handler->cbdata);
#endif
}

/* A 32-bit Open MPI widens pointers as signed numbers, which spoils those above 2 GiB. */
static inline uint64_t mca_btl_ib_remote_address(uint64_t given)
{
    return sizeof(void *) < sizeof(given) && UINT32_MAX == given >> 32 ? (uint32_t) given : given;
}

static inline bool mca_btl_ib_is_built_in(const mca_base_framework_t *framework, const char *name)
{
    for (int i = 0; NULL != framework->framework_static_components
                    && NULL != framework->framework_static_components[i];
         ++i) {
#if OPAL_MAJOR_VERSION >= 6
        const mca_base_component_t *component = *framework->framework_static_components[i];
#else
        const mca_base_component_t *component = framework->framework_static_components[i];
#endif
        if (0 == strcmp(component->mca_component_name, name)) {
            return true;
        }
    }
    return false;
}

static inline uint32_t mca_btl_ib_ranks_on_other_hosts(void)
{
#if BTL_VERSION >= 330
    uint32_t size = opal_process_info.num_procs;
#else
    opal_process_name_t job = {OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
    uint32_t size = INT32_MAX;
    uint32_t *destination = &size;
    int rc;
    OPAL_MODEX_RECV_VALUE(rc, OPAL_PMIX_JOB_SIZE, &job, &destination, OPAL_UINT32);
    (void) rc; /* unknown counts as large */
#endif
    uint32_t here = opal_process_info.num_local_peers + 1;
    return size > here ? size - here : 0;
}

/* Hands what OPAL_MODEX_SEND_STRING has put to every process of the job, all of which call this. */
static inline bool mca_btl_ib_modex_exchange(void)
{
#if BTL_VERSION >= 330
    pmix_info_t collect;
    bool yes = true;
    PMIX_INFO_LOAD(&collect, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
    return PMIX_SUCCESS == PMIx_Commit() && PMIX_SUCCESS == PMIx_Fence(NULL, 0, &collect, 1);
#else
    return OPAL_SUCCESS == opal_pmix.commit() && OPAL_SUCCESS == opal_pmix.fence(NULL, 1);
#endif
}

#endif
