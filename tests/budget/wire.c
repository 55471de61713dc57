#include "tests/budget/wire.h"

#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/connect/btl_ib_budget.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/core/btl_ib_dispatch.h"
#include "btl_ib/core/btl_ib_lookup.h"
#include "btl_ib/core/btl_ib_progress.h"
#include "btl_ib/core/btl_ib_recovery.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/rdma/btl_ib_lane.h"
#include "btl_ib/rdma/btl_ib_serve.h"

#include <stdio.h>

enum {
    ADDRESSES = 2
};

wire_t wire;
static wire_datagram_t outgoing, places[WIRE_CAPACITY];
/* The first `count` are under way, in the order in which they were sent. */
static wire_datagram_t *queue[WIRE_CAPACITY];
static int count;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-*): the linker chooses these names */
__typeof__(mca_btl_ib_now) __wrap_mca_btl_ib_now;
__typeof__(mca_btl_ib_ud_reserve) __wrap_mca_btl_ib_ud_reserve;
__typeof__(mca_btl_ib_ud_post) __wrap_mca_btl_ib_ud_post;
__typeof__(mca_btl_ib_ud_receive) __wrap_mca_btl_ib_ud_receive;
struct ibv_ah *__wrap_mca_btl_ib_handle_for(void);
void __wrap_mca_btl_ib_doubt_path(void);

mca_btl_ib_time_t __wrap_mca_btl_ib_now(void)
{
    return wire.now;
}

struct ibv_ah *__wrap_mca_btl_ib_handle_for(void)
{
    static struct ibv_ah handle;
    return &handle;
}

/* The wire carries no handshakes, so there can be no survey. */
void __wrap_mca_btl_ib_doubt_path(void)
{
}

void *__wrap_mca_btl_ib_ud_reserve(mca_btl_ib_ud_qp_t *qp)
{
    (void) qp;
    return wire.is_send_queue_full ? NULL : outgoing.bytes;
}

/* A peer's token is its rank, and a queue pair's number is one more than its address. */
void __wrap_mca_btl_ib_ud_post(mca_btl_ib_ud_qp_t *qp, struct ibv_ah *handle,
                               uint32_t remote_number, uint32_t size, bool solicited)
{
    (void) handle, (void) solicited;
    outgoing.arrives = wire.now;
    outgoing.from = (int) (qp - mca_btl_ib_ud_qps.at);
    outgoing.to = (int) remote_number - 1;
    outgoing.size = size;
    outgoing.header.vpid = outgoing.header.token ^ 1;
    outgoing.header.token = WIRE_TOKEN;
    wire.on_send(&outgoing);
}

bool __wrap_mca_btl_ib_ud_receive(mca_btl_ib_ud_qp_t *qp, char to[BTL_IB_LONGEST_DATAGRAM],
                                  uint32_t *size, uint32_t *remote_number)
{
    for (int i = 0; i < count; ++i) {
        wire_datagram_t *datagram = queue[i];
        if (qp == &mca_btl_ib_ud_qps.at[datagram->to] && datagram->arrives <= wire.now) {
            memcpy(to, datagram->bytes, *size = datagram->size);
            *remote_number = datagram->from + 1;
            memmove((void *) &queue[i], (void *) &queue[i + 1], (--count - i) * sizeof(void *));
            queue[count] = datagram;
            return true;
        }
    }
    return false;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-*) */

void wire_carry(wire_datagram_t *datagram)
{
    if (count < WIRE_CAPACITY) {
        memcpy(queue[count++], datagram, offsetof(wire_datagram_t, bytes) + datagram->size);
    }
}

static bool fetch_record(opal_process_name_t name, void **bytes, size_t *size)
{
    mca_btl_ib_record_t *record = *bytes = malloc(sizeof(*record));
    *record = (mca_btl_ib_record_t){.version = BTL_IB_WIRE_VERSION,
                                    .big_endian = BTL_IB_BIG_ENDIAN,
                                    .address_count = ADDRESSES,
                                    .buffer_size = WIRE_BUFFER_SIZE,
                                    .token = name.vpid};
    (void) snprintf(record->host, sizeof(record->host), "n%u", name.vpid / WIRE_RANKS_PER_HOST);
    for (int i = 0; i < ADDRESSES; ++i) {
        record->addresses[i] = mca_btl_ib_fabric.addresses[i].wire;
        record->addresses[i].listener = name.vpid;
        record->ud_numbers[i] = i + 1;
    }
    *size = mca_btl_ib_record_size(record);
    return true;
}

static void on_fault(mca_btl_ib_endpoint_t *peer, const char *line)
{
    (void) peer;
    (void) fprintf(stderr, "%s\n", line);
    abort();
}

static void add_address(int i, enum ibv_mtu mtu)
{
    mca_btl_ib_fabric.addresses[i].wire
        = (mca_btl_ib_address_t){.gid = {0xfe, 0x80, [7] = i, [15] = 1},
                                 .listener = 1,
                                 .max_message = 1 << 30,
                                 .speed = 100000,
                                 .lid = 1 + i,
                                 .pkey = 0xffff,
                                 .prefix_bits = 64,
                                 .port = i,
                                 .mtu = mtu,
                                 .read_depth = 16};
    mca_btl_ib_fabric.ports[i] = (mca_btl_ib_port_t){.device = mca_btl_ib_fabric.devices};
    mca_btl_ib_ud_qps.at[i]
        = (mca_btl_ib_ud_qp_t){.address = &mca_btl_ib_fabric.addresses[i], .is_armed = true};
}

void wire_open(enum ibv_mtu first, enum ibv_mtu second)
{
    wire = (wire_t){.now = 1, .on_send = wire_carry};
    for (count = WIRE_CAPACITY; count > 0; --count) {
        queue[count - 1] = &places[count - 1];
    }
    opal_proc_local_get()->proc_name = (opal_process_name_t){1, 0};
    opal_process_info.nodename = "here";
    mca_btl_ib_settings = (mca_btl_ib_settings_t){
        .max_rails = 2, .recovery_timeout = 60, .buffer_size = WIRE_BUFFER_SIZE};
    mca_btl_ib_fabric.device_count = 1;
    mca_btl_ib_fabric.port_count = mca_btl_ib_fabric.address_count = ADDRESSES;
    add_address(0, first);
    add_address(1, second);
    mca_btl_ib_ud_qps.running = (1 << ADDRESSES) - 1;
    mca_btl_ib_listeners.token = WIRE_TOKEN;
    mca_btl_ib_budget.limit = 0;
    mca_btl_ib_lookup_open(
        &(mca_btl_ib_owner_t){.fetch_record = fetch_record, .on_fault = on_fault});
    mca_btl_ib_buffers_open();
    mca_btl_ib_delivery_open();
    mca_btl_ib_set_handler(BTL_IB_TAG_RING, mca_btl_ib_on_ring_message, true);
    mca_btl_ib_set_handler(BTL_IB_TAG_ASK, mca_btl_ib_on_ask_message, true);
    mca_btl_ib_progress_state.active = BTL_IB_ACTIVE;
}

mca_btl_ib_endpoint_t *wire_peer(uint32_t rank)
{
    mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_endpoint_get((opal_process_name_t){1, rank});
    if (NULL == endpoint || !mca_btl_ib_use_datagrams(endpoint)) {
        abort();
    }
    return endpoint;
}

void wire_close(void)
{
    mca_btl_ib_delivery_close();
    mca_btl_ib_handle_events();
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        if (NULL != peer->endpoint) {
            mca_btl_ib_cancel_all(peer->endpoint);
            mca_btl_ib_stop_datagrams(peer->endpoint);
            mca_btl_ib_release_through(peer->endpoint, peer->endpoint->sequence.next);
            mca_btl_ib_rdma_free(peer->endpoint);
        }
    }
    (void) mca_btl_ib_run_completions();
    mca_btl_ib_faults_close();
    mca_btl_ib_recovery_close();
    mca_btl_ib_endpoints_close();
    mca_btl_ib_segments_close();
    mca_btl_ib_buffers_close();
    mca_btl_ib_peers_close();
    mca_btl_ib_due = 0;
}
