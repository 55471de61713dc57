/* The module table, and the entries that concern peers and the job rather than data. */
#include "btl_ib/btl/btl_ib.h"
#include "btl_ib/fabric/btl_ib_memory.h"
#include "btl_ib/transfer/btl_ib_endpoint.h"
#include "btl_ib/transfer/btl_ib_packet.h"

#include "opal/mca/btl/base/base.h"

#include <errno.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum {
    /* Room for ob1's largest header, so that a message of 8 KiB is still eager. */
    EAGER_LIMIT = 8192 + 120,
    /* Above tcp and openib, below shared memory. */
    EXCLUSIVITY = MCA_BTL_EXCLUSIVITY_DEFAULT + 16,
    WINDOW_TRIES = 300,
    WINDOW_PAUSE_NS = 10 * 1000 * 1000,
};

mca_btl_base_module_t mca_btl_ib_module;
static mca_btl_base_module_error_cb_fn_t error_callback;
static bool told_of_refusal;

static void end_job(void)
{
    if (NULL != error_callback) {
        error_callback(&mca_btl_ib_module, MCA_BTL_ERROR_FLAGS_FATAL, NULL, NULL);
    }
    _exit(EXIT_FAILURE); /* there is no callback without ob1, and during finalize it returns */
}

/* Once: a whole host of peers would fail alike. */
static void tell_of_refusal(const mca_btl_ib_peer_t *peer, const char *why)
{
    if (!told_of_refusal) {
        told_of_refusal = true;
        mca_btl_ib_say("host %s rank %u port %s cannot use ib with rank %u%s%s: %s",
                       mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid, mca_btl_ib_fabric.ports[0].name,
                       peer->name.vpid, NULL != peer->addresses ? " on host " : "", peer->host,
                       why);
    }
}

static void explain_pairing(const mca_btl_ib_peer_t *peer)
{
    const mca_btl_ib_pairing_t *pairing = &peer->pairing;
    if (0 == pairing->path_count) {
        mca_btl_ib_explain("no path to rank %u: %s", peer->name.vpid, pairing->reason);
    }
    int rails = MIN(pairing->rail_count, mca_btl_ib_settings.max_rails);
    for (int i = 0; i < pairing->path_count && mca_btl_ib_explaining(); ++i) {
        const mca_btl_ib_local_address_t *ours
            = &mca_btl_ib_fabric.addresses[pairing->paths[i].local];
        const mca_btl_ib_address_t *theirs = &peer->addresses[pairing->paths[i].remote];
        mca_btl_ib_text_t ends = {0};
        mca_btl_ib_append_address(&ends, &ours->wire);
        mca_btl_ib_append(&ends, " with ");
        mca_btl_ib_append_address(&ends, theirs);
        mca_btl_ib_explain("%s %d to rank %u: %s %s (%s)", i < rails ? "rail" : "fallback path", i,
                           peer->name.vpid, mca_btl_ib_port_of(ours)->name, ends.text,
                           mca_btl_ib_path_reason(&ours->wire, theirs));
    }
}

/* ob1 knows one set of limits for all peers, and reads it anew for each message. */
static void agree_on_limits(const mca_btl_ib_peer_t *peer)
{
    mca_btl_base_module_t *module = &mca_btl_ib_module;
    size_t most = peer->buffer_size - sizeof(mca_btl_ib_header_t);
    if (most < module->btl_max_send_size) {
        mca_btl_ib_explain("sends are now at most %zu bytes, to suit rank %u", most,
                           peer->name.vpid);
        module->btl_max_send_size = most;
        module->btl_eager_limit = MIN(module->btl_eager_limit, most);
        module->btl_rndv_eager_limit = MIN(module->btl_rndv_eager_limit, most);
    }
}

static void look_up(mca_btl_ib_peer_t *peer)
{
    void *bytes = NULL;
    size_t size = 0;
    if (!mca_btl_ib_fetch_record(peer->name, &bytes, &size)) {
        mca_btl_ib_explain("no path to rank %u: it does not use ib", peer->name.vpid);
        return;
    }
    mca_btl_ib_record_t record;
    mca_btl_ib_text_t objection = {0};
    if (!mca_btl_ib_record_read(bytes, size, &record, &objection)) {
        tell_of_refusal(peer, objection.text);
    } else if (mca_btl_ib_peer_describe(peer, &record)) {
        explain_pairing(peer);
        /* A limited member cannot even reach itself, which matters only to windows. */
        bool same_host = 0 == strcmp(peer->host, mca_btl_ib_host());
        if (peer->pairing.path_count > 0) {
            agree_on_limits(peer);
        } else if (!same_host && (peer->pairing.misconfigured || mca_btl_ib_was_named())) {
            tell_of_refusal(peer, peer->pairing.reason);
        }
    }
    free(bytes);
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

static int add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     mca_btl_ib_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    (void) module;
    mca_btl_ib_keep_own_swaps_atomic(); /* 4.1 opens osc/rdma only after it has started us */
    /* A peer may dial before it is added here. Only a job within one host can wait for a window. */
    bool expect_calls
        = NULL != reachable && (!shared_memory_outranks_us() || mca_btl_ib_job_spans_hosts());
    for (size_t i = 0; i < count; ++i) {
        endpoints[i] = mca_btl_ib_endpoint_for(procs[i]->proc_name);
        if (NULL != endpoints[i] && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
        expect_calls |= OPAL_PROC_MY_NAME.jobid != procs[i]->proc_name.jobid;
    }
    if (expect_calls) {
        mca_btl_ib_transfer_listen();
    }
    return OPAL_SUCCESS; /* even if none is reachable, or r2 would never call our progress */
}

/* Endpoints last until finalize: the peer may have dialled us, whether or not r2 wants it. */
static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs,
                     mca_btl_ib_endpoint_t **endpoints)
{
    (void) module, (void) count, (void) procs, (void) endpoints;
    return OPAL_SUCCESS;
}

static int register_error(mca_btl_base_module_t *module, mca_btl_base_module_error_cb_fn_t callback)
{
    (void) module;
    error_callback = callback;
    return OPAL_SUCCESS;
}

/* osc/rdma pins its own scratch buffer as it does a window, but tries that for ever. The pauses
 * give other transfers time to finish and free some room. */
static void limit_window_tries(bool refused)
{
    static atomic_int refusals;
    if (!refused) {
        refusals = 0;
    } else if (++refusals == WINDOW_TRIES) {
        mca_btl_ib_fatal(NULL, NULL, "cannot use a window",
                         (mca_btl_ib_cause_t){"no buffer can be pinned", ENOMEM},
                         BTL_IB_CURE_MEMORY);
    } else if (refusals > 1) {
        nanosleep(&(struct timespec){.tv_nsec = WINDOW_PAUSE_NS}, NULL);
    }
}

static mca_btl_ib_handle_t *register_mem(mca_btl_base_module_t *module,
                                         mca_btl_ib_endpoint_t *endpoint, void *base, size_t size,
                                         uint32_t flags)
{
    (void) module, (void) endpoint;
    mca_btl_ib_transfer_listen(); /* whoever gets this handle will dial us */
    mca_btl_ib_handle_t *handle = (mca_btl_ib_handle_t *) mca_btl_ib_register(base, size, flags);
    if (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC) {
        limit_window_tries(NULL == handle);
    }
    bool local_only = 0 == (flags & MCA_BTL_REG_FLAG_ACCESS_ANY & ~MCA_BTL_REG_FLAG_LOCAL_WRITE);
    return NULL == handle && local_only ? &mca_btl_ib_no_registration : handle;
}

static int deregister_mem(mca_btl_base_module_t *module, mca_btl_ib_handle_t *handle)
{
    (void) module;
    if (&mca_btl_ib_no_registration != handle) {
        mca_btl_ib_deregister(mca_btl_ib_region_of(handle));
    }
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *module)
{
    (void) module;
    if (mca_btl_ib_settings.report) {
        mca_btl_ib_counters_report();
    }
    mca_btl_ib_transfer_close();
    mca_btl_ib_connect_close();
    mca_btl_ib_cache_close();
    mca_btl_ib_fabric_close(NULL);
    return OPAL_SUCCESS;
}

void mca_btl_ib_module_reset(void)
{
    mca_btl_ib_module = (mca_btl_base_module_t){
        .btl_component = &mca_btl_ib_component,
        .btl_eager_limit = EAGER_LIMIT,
        .btl_rndv_eager_limit = EAGER_LIMIT,
        .btl_max_send_size = EAGER_LIMIT,
        .btl_rdma_pipeline_send_length = 1 << 20,
        .btl_rdma_pipeline_frag_size = 1 << 30,
        /* Never: ob1's pipeline can wait for ever if a piece cannot be pinned, and its way of
         * copying a message that cannot be pinned does not. */
        .btl_min_rdma_pipeline_size = SIZE_MAX / 2,
        .btl_exclusivity = EXCLUSIVITY,
        .btl_latency = 2,
        .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS
                     | MCA_BTL_FLAGS_ATOMIC_FOPS,
        .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP,
        .btl_registration_handle_size = sizeof(mca_btl_ib_handle_t),
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_finalize = finalize,
        .btl_alloc = mca_btl_ib_alloc,
        .btl_free = mca_btl_ib_free,
        .btl_prepare_src = mca_btl_ib_prepare_src,
        .btl_send = mca_btl_ib_send,
        .btl_sendi = mca_btl_ib_sendi,
        .btl_put = mca_btl_ib_put,
        .btl_get = mca_btl_ib_get,
        .btl_dump = mca_btl_base_dump,
        .btl_atomic_op = mca_btl_ib_atomic_op,
        .btl_atomic_fop = mca_btl_ib_atomic_fop,
        .btl_atomic_cswap = mca_btl_ib_atomic_cswap,
        .btl_register_mem = register_mem,
        .btl_deregister_mem = deregister_mem,
        .btl_register_error = register_error,
    };
}

void mca_btl_ib_module_open(void)
{
    mca_btl_base_module_t *module = &mca_btl_ib_module;
    /* Only now: 5.0 has no name for this bit, and would hide the flags parameter over it. */
    module->btl_flags |= MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION;
    if (0 == module->btl_bandwidth) {
        module->btl_bandwidth = mca_btl_ib_fabric.addresses[0].wire.speed;
    }
    if (BTL_IB_OSC_RDMA_LOCKS_ITSELF) {
        mca_btl_ib_admit_to_own_lock(module);
    }
    error_callback = NULL;
    told_of_refusal = false;
    mca_btl_ib_transfer_open((mca_btl_ib_upper_t){module, look_up, end_job});
}
