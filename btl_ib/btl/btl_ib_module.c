#include "btl_ib/btl/btl_ib_module.h"

#include "btl_ib/btl/btl_ib_descriptor.h"
#include "btl_ib/btl/btl_ib_error.h"
#include "btl_ib/btl/btl_ib_one_sided.h"
#include "btl_ib/btl/btl_ib_selection.h"
#include "btl_ib/btl/btl_ib_sendi.h"

#include "opal/mca/btl/base/base.h"

#include <sys/param.h>

enum {
    /* Room for ob1's largest header, so that a message of 8 KiB is still eager. */
    EAGER_LIMIT = 8192 + 120,
    /* Above tcp and openib, below shared memory. */
    EXCLUSIVITY = MCA_BTL_EXCLUSIVITY_DEFAULT + 16,
};

/* ob1's callbacks send, and may call progress. */
static void on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    if (OPAL_UNLIKELY(NULL == mca_btl_base_active_message_trigger[tag].cbfunc)) {
        mca_btl_ib_reject(from, "a tag that nothing receives");
        return;
    }
    BTL_IB_UNLOCK();
    mca_btl_ib_dispatch(&mca_btl_ib_module, mca_btl_ib_to_btl(from), tag, message, size);
    BTL_IB_LOCK();
}

/* From 5.0 on, ob1 writes a few bytes past the end of a message that only names a communicator.
 * The next message of the packet may lie there. */
static void on_communicator_id(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    _Alignas(8) char roomy[128];
    on_message(from, tag, size <= BTL_IB_OB1_BARE_CID_SIZE ? memcpy(roomy, message, size) : message,
               size);
}

/* ob1 knows one set of limits for all peers, and reads it anew for each message. */
static void agree_on_limits(const mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_base_module_t *module = &mca_btl_ib_module;
    BTL_IB_LOCK();
    size_t most = mca_btl_ib_max_message(endpoint);
    BTL_IB_UNLOCK();
    if (most < module->btl_max_send_size) {
        mca_btl_ib_explain("sends are now at most %zu bytes, to suit rank %u", most,
                           mca_btl_ib_endpoint_name(endpoint).vpid);
        module->btl_max_send_size = most;
        module->btl_eager_limit = MIN(module->btl_eager_limit, most);
        module->btl_rndv_eager_limit = MIN(module->btl_rndv_eager_limit, most);
    }
}

static bool shared_memory_outranks_us(void)
{
    mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH (selected, &mca_btl_base_modules_initialized,
                       mca_btl_base_selected_module_t) {
        const char *name = selected->btl_component->btl_version.mca_component_name;
        if ((0 == strcmp(name, "vader") || 0 == strcmp(name, "sm") || 0 == strcmp(name, "smcuda"))
            && selected->btl_module->btl_exclusivity > mca_btl_ib_module.btl_exclusivity) {
            return true;
        }
    }
    return false;
}

/* A peer may connect before it is added here. Only a job within one host can put off listening,
 * until it has a window. */
static bool expect_peers(void)
{
    unsigned count = mca_btl_ib_ranks_on_other_hosts();
    bool local_too = !shared_memory_outranks_us();
    mca_btl_ib_expect_peers(count + (local_too ? opal_process_info.num_local_peers : 0));
    return count > 0 || local_too;
}

static int add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     mca_btl_ib_btl_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    (void) module;
    /* Only osc/rdma asks then, and it must choose as it did before ib was installed. */
    if (NULL != mca_btl_ib_rival_pml()) {
        return OPAL_ERR_UNREACH;
    }
    bool listen = NULL != reachable && expect_peers();
    for (size_t i = 0; i < count; ++i) {
        mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_endpoint_get(procs[i]->proc_name);
        endpoints[i] = mca_btl_ib_to_btl(endpoint);
        if (NULL != endpoint) {
            agree_on_limits(endpoint);
        }
        if (NULL != endpoint && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
        listen |= OPAL_PROC_MY_NAME.jobid != procs[i]->proc_name.jobid;
    }
    if (listen) {
        mca_btl_ib_listen();
    }
    return OPAL_SUCCESS; /* even if none is reachable, or r2 would never call our progress */
}

/* Endpoints last until finalize: the peer may have connected to us, whether or not r2 wants it. */
static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     mca_btl_ib_btl_endpoint_t **endpoints)
{
    (void) module, (void) count, (void) procs, (void) endpoints;
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *module)
{
    (void) module;
    if (mca_btl_ib_finalizing) {
        return OPAL_SUCCESS; /* it has closed early, for a rival PML */
    }
    mca_btl_ib_finalizing = true;
    mca_btl_ib_close();
    mca_btl_ib_one_sided_close();
    return OPAL_SUCCESS;
}

void mca_btl_ib_module_reset(void)
{
    mca_btl_ib_module = (mca_btl_base_module_t){
        .btl_eager_limit = EAGER_LIMIT,
        .btl_rndv_eager_limit = EAGER_LIMIT,
        .btl_max_send_size = EAGER_LIMIT,
        .btl_rdma_pipeline_send_length = 1 << 20,
        .btl_rdma_pipeline_frag_size = 1 << 30,
        /* Never: ob1's pipeline can wait for ever if a fragment cannot be pinned, and its way of
         * copying a message that cannot be pinned does not. */
        .btl_min_rdma_pipeline_size = SIZE_MAX / 2,
        .btl_exclusivity = EXCLUSIVITY,
        .btl_latency = 2,
        /* Without SEND_INPLACE, ob1 would copy an eager message that has to wait. */
        .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA
                     | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS,
        .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP,
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_finalize = finalize,
        .btl_alloc = mca_btl_ib_alloc,
        .btl_free = mca_btl_ib_free,
        .btl_prepare_src = mca_btl_ib_prepare_src,
        .btl_send = mca_btl_ib_send_descriptor,
        .btl_sendi = mca_btl_ib_sendi,
        .btl_dump = mca_btl_base_dump,
        .btl_register_error = mca_btl_ib_register_error,
    };
    mca_btl_ib_one_sided_describe(&mca_btl_ib_module);
}

void mca_btl_ib_module_open(void)
{
    mca_btl_base_module_t *module = &mca_btl_ib_module;
    /* Only now: 5.0 has no name for this bit, and would hide the flags parameter over it. */
    module->btl_flags |= MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION;
    if (0 == module->btl_bandwidth) {
        module->btl_bandwidth = mca_btl_ib_speed();
    }
    mca_btl_ib_one_sided_open();
    (void) mca_btl_ib_register_error(module, NULL);
    mca_btl_ib_finalizing = false;
    for (int tag = 0; tag < BTL_IB_FIRST_FREE_TAG; ++tag) {
        mca_btl_ib_set_handler(tag, BTL_IB_OB1_TAG_CID == tag ? on_communicator_id : on_message,
                               false);
    }
}
