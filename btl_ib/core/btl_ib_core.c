/* The life cycle of the core, and the table through which other components reach it. */
#include "btl_ib/btl_ib_core.h"

#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/connect/btl_ib_connect.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/core/btl_ib_contact.h"
#include "btl_ib/core/btl_ib_counters.h"
#include "btl_ib/core/btl_ib_dispatch.h"
#include "btl_ib/core/btl_ib_linger.h"
#include "btl_ib/core/btl_ib_lookup.h"
#include "btl_ib/core/btl_ib_progress.h"
#include "btl_ib/core/btl_ib_recovery.h"
#include "btl_ib/core/btl_ib_service.h"
#include "btl_ib/core/btl_ib_start.h"
#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/rdma/btl_ib_bounce.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/messages/btl_ib_flow.h"
#include "btl_ib/queues/btl_ib_handles.h"
#include "btl_ib/rdma/btl_ib_serve.h"

#include <errno.h>

static bool is_open;

const mca_btl_ib_core_t *mca_btl_ib_core_get(int version)
{
    static const mca_btl_ib_core_t table = BTL_IB_CORE_TABLE;
    return is_open && BTL_IB_CORE_VERSION == version ? &table : NULL;
}

void *mca_btl_ib_open(const mca_btl_ib_owner_t *owner, size_t *record_size)
{
    static mca_btl_ib_record_t record;
    if (!mca_btl_ib_start(owner, &record)) {
        return NULL;
    }
    mca_btl_ib_ud_qps_open(record.ud_numbers);
    mca_btl_ib_handles_open();
    mca_btl_ib_lookup_open(owner);
    mca_btl_ib_cache_open(mca_btl_ib_cache_mode());
    mca_btl_ib_buffers_open();
    mca_btl_ib_delivery_open();
    mca_btl_ib_set_handler(BTL_IB_TAG_RING, mca_btl_ib_on_ring_message, true);
    mca_btl_ib_set_handler(BTL_IB_TAG_ASK, mca_btl_ib_on_ask_message, true);
    is_open = true;
    *record_size = mca_btl_ib_record_size(&record);
    return &record;
}

uint32_t mca_btl_ib_speed(void)
{
    return mca_btl_ib_fabric.addresses[0].wire.speed;
}

/* NULL, and a fault, if the process is out of memory. */
static mca_btl_ib_peer_t *find_peer(opal_process_name_t name)
{
    mca_btl_ib_peer_t *peer = mca_btl_ib_peer_get(name);
    if (NULL == peer) {
        mca_btl_ib_fault_of_malloc();
    } else {
        mca_btl_ib_look_up(peer);
    }
    return peer;
}

static mca_btl_ib_endpoint_t *take(mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_endpoint_t *endpoint = NULL;
    if (NULL != peer && peer->host->pairing.path_count > 0 && !peer->is_declined) {
        peer->is_taken = true;
        endpoint = mca_btl_ib_endpoint_of(peer);
    }
    if (NULL == endpoint) {
        mca_btl_ib_report_faults(); /* there may never be a progress call */
    }
    return endpoint;
}

static void start_service(void)
{
    mca_btl_ib_cause_t cause;
    const char *event = "cannot answer connection requests";
    if (0 == mca_btl_ib_connect_start(&cause)) {
        mca_btl_ib_ud_qps_start(mca_btl_ib_expected_peers());
        mca_btl_ib_budget_open();
        if (0 == mca_btl_ib_service_start(&cause)) {
            mca_btl_ib_progress_state.active = BTL_IB_ACTIVE;
            return;
        }
    }
    if (ENOMEM == cause.error) {
        mca_btl_ib_fault_of_shortage(
            NULL, event,
            &(mca_btl_ib_failure_t){.cause = cause, .shortage = mca_btl_ib_last_shortage()});
    } else {
        mca_btl_ib_fault(NULL, NULL, event, cause,
                         EAGAIN == cause.error || EMFILE == cause.error ? BTL_IB_CURE_ULIMIT
                                                                        : BTL_IB_CURE_ADAPTER);
    }
    mca_btl_ib_report_faults();
}

void mca_btl_ib_listen(void)
{
    if (OPAL_LIKELY(
            atomic_load_explicit(&mca_btl_ib_progress_state.active, memory_order_relaxed))) {
        return;
    }
    mca_btl_ib_enter();
    /* An atomic that a peer asks for may have to go through our own adapter. */
    (void) take(find_peer(OPAL_PROC_MY_NAME));
    if (!mca_btl_ib_progress_state.active) {
        start_service();
    }
    mca_btl_ib_leave();
}

mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_get(opal_process_name_t name)
{
    mca_btl_ib_enter();
    mca_btl_ib_peer_t *peer = find_peer(name);
    if (NULL != peer && !peer->is_taken && mca_btl_ib_needs_first_contact(peer)) {
        mca_btl_ib_leave();
        mca_btl_ib_listen();
        mca_btl_ib_enter();
        mca_btl_ib_make_first_contact(peer);
    }
    mca_btl_ib_endpoint_t *endpoint = take(peer);
    mca_btl_ib_leave();
    return endpoint;
}

void mca_btl_ib_give_up_pinning(const char *event)
{
    mca_btl_ib_enter();
    mca_btl_ib_fault_of_pinning(NULL, event);
    mca_btl_ib_report_faults();
    mca_btl_ib_leave();
}

/* Completions still run, all as failed, so that their owners can free them. */
static void free_transfers(void)
{
    mca_btl_ib_handle_events();
    (void) mca_btl_ib_release_drained(true);
    mca_btl_ib_confirm_puts();
    do {
        for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
            if (NULL != peer->endpoint) {
                mca_btl_ib_cancel_all(peer->endpoint);
            }
        }
    } while (mca_btl_ib_run_background_completions() > 0);
    mca_btl_ib_bounce_close();
    (void) mca_btl_ib_run_completions();
    mca_btl_ib_handle_events();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        if (NULL != peer->endpoint) {
            mca_btl_ib_stop_datagrams(peer->endpoint);
            mca_btl_ib_release_through(peer->endpoint, peer->endpoint->sequence.next);
            mca_btl_ib_endpoint_shrink(peer->endpoint);
            mca_btl_ib_rdma_free(peer->endpoint);
        }
    }
}

void mca_btl_ib_close(void)
{
    mca_btl_ib_enter();
    is_open = false;
    if (mca_btl_ib_settings.report) {
        mca_btl_ib_counters_report();
    }
    if (mca_btl_ib_progress_state.active) {
        mca_btl_ib_service_stop();
        mca_btl_ib_delivery_close();
        mca_btl_ib_linger();
        mca_btl_ib_say_goodbye();
        mca_btl_ib_connect_leave();
        free_transfers();
    }
    mca_btl_ib_faults_close();
    mca_btl_ib_progress_close();
    mca_btl_ib_recovery_close();
    mca_btl_ib_endpoints_close();
    mca_btl_ib_segments_close();
    mca_btl_ib_buffers_close();
    mca_btl_ib_ud_qps_close();
    mca_btl_ib_handles_close();
    mca_btl_ib_connect_close();
    mca_btl_ib_cache_close();
    mca_btl_ib_fabric_close(NULL);
    mca_btl_ib_due = 0;
    mca_btl_ib_leave();
}
