/* A run of packets from one peer, as sends and as ring records, through the real receive path:
 * headers, packed messages, held messages and ring control. What that path calls is a stand-in that
 * checks. The run goes on after a packet has been rejected, as the core does. */
#include "btl_ib/base/btl_ib_due.h"
#include "btl_ib/connect/btl_ib_events.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "btl_ib/messages/btl_ib_endpoint.h"
#include "btl_ib/messages/btl_ib_flow.h"
#include "btl_ib/messages/btl_ib_receive.h"
#include "tests/fuzz/fuzz.h"

enum {
    TAG = 65,
    BACKGROUND_TAG = 64
};

unsigned mca_btl_ib_due;
mca_btl_ib_fabric_t mca_btl_ib_fabric;
mca_btl_ib_settings_t mca_btl_ib_settings = {.max_rings = 1};
mca_btl_ib_peer_t *mca_btl_ib_peers;
mca_btl_ib_pool_t mca_btl_ib_pinned_pools[2];

static mca_btl_ib_peer_t peer;
static mca_btl_ib_endpoint_t peer_endpoint;
static mca_btl_ib_connected_t connected;
static mca_btl_ib_connection_t connections[2]; /* the current one, and one that has failed */
static mca_btl_ib_receives_t buffers;
static char *arrival;
static size_t deliverable; /* the most bytes that the packets so far can still give to handlers */
static bool in_order;

void mca_btl_ib_fault(mca_btl_ib_peer_t *culprit, const mca_btl_ib_port_t *port, const char *event,
                      mca_btl_ib_cause_t cause, mca_btl_ib_cure_t cure)
{
    (void) culprit, (void) port, (void) event, (void) cause, (void) cure;
    abort();
}

void mca_btl_ib_fault_of_malloc(void)
{
    abort();
}

void mca_btl_ib_fault_of_packet(mca_btl_ib_peer_t *culprit, const char *what)
{
    REQUIRE(&peer == culprit && NULL != what);
}

void mca_btl_ib_connection_fail(mca_btl_ib_connection_t *connection, mca_btl_ib_cause_t cause,
                                bool blame_path)
{
    (void) connection, (void) cause, (void) blame_path;
    abort();
}

bool mca_btl_ib_pool_grow(mca_btl_ib_pool_t *pool)
{
    (void) pool;
    abort();
}

void mca_btl_ib_announce_peer(mca_btl_ib_peer_t *peer)
{
    REQUIRE(peer == peer_endpoint.peer
            && (connections[0].closing.fin_heard || connections[1].closing.fin_heard));
}

/* btl_ib_send.c calls these only for a peer without a connection. */
bool mca_btl_ib_use_datagrams(mca_btl_ib_endpoint_t *endpoint)
{
    (void) endpoint;
    abort();
}

void mca_btl_ib_flow_add(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_buffer_t *buffer)
{
    (void) endpoint, (void) buffer;
    abort();
}

void mca_btl_ib_flow_transmit(mca_btl_ib_endpoint_t *endpoint)
{
    (void) endpoint;
    abort();
}

mca_btl_ib_buffer_t *mca_btl_ib_buffer_take_unpinned(size_t length)
{
    (void) length;
    abort();
}

void mca_btl_ib_flush(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_put_ack(endpoint, &(mca_btl_ib_header_t){0});
    endpoint->sender.clear = !connected.replay.active;
}

void mca_btl_ib_send_control(mca_btl_ib_endpoint_t *endpoint, uint8_t tag,
                             const mca_btl_ib_control_t *control)
{
    REQUIRE(&peer_endpoint == endpoint && BTL_IB_TAG_RING == tag
            && control->kind <= BTL_IB_RING_RETURN);
}

int mca_btl_ib_receives_post(mca_btl_ib_receives_t *receives)
{
    receives->unposted = 0;
    return 0;
}

void mca_btl_ib_receives_grow(mca_btl_ib_receives_t *receives)
{
    (void) receives;
}

bool mca_btl_ib_qp_places_in_order(const mca_btl_ib_qp_t *qp)
{
    (void) qp;
    return in_order;
}

bool mca_btl_ib_may_pin(uint64_t bytes)
{
    (void) bytes;
    return true;
}

struct ibv_mr *mca_btl_ib_pin_new(mca_btl_ib_device_t *device, size_t size, int access,
                                  mca_btl_ib_cause_t *cause)
{
    (void) device, (void) access, (void) cause;
    struct ibv_mr *mr = malloc(sizeof(*mr));
    *mr = (struct ibv_mr){.addr = calloc(1, size), .length = size};
    return mr;
}

void mca_btl_ib_unpin_and_free(struct ibv_mr *mr)
{
    if (NULL != mr) {
        free(mr->addr);
        free(mr);
    }
}

static void on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    static char copy[BTL_IB_LONG_SLOT];
    REQUIRE(&peer_endpoint == from && size <= sizeof(copy) && 0 == (uintptr_t) message % 8);
    REQUIRE(BACKGROUND_TAG == tag
            || (TAG == tag && !(mca_btl_ib_delivery.diverted & BTL_IB_ON_SERVICE_THREAD)));
    memcpy(copy, message, size);
    __asm__("" ::"r"(copy) : "memory"); /* keeps the copy, which is what ASan checks */
    REQUIRE(size <= deliverable);
    deliverable -= size;
}

static void on_atomic_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    mca_btl_ib_control_t control;
    REQUIRE(&peer_endpoint == from && BTL_IB_TAG_ASK == tag);
    REQUIRE(mca_btl_ib_control_read(from, message, size, &control) == (sizeof(control) == size));
}

static void set_handlers(bool closing)
{
    mca_btl_ib_delivery_open();
    mca_btl_ib_set_handler(TAG, on_message, false);
    mca_btl_ib_set_handler(BACKGROUND_TAG, on_message, true);
    mca_btl_ib_set_handler(BTL_IB_TAG_RING, mca_btl_ib_on_ring_message, true);
    mca_btl_ib_set_handler(BTL_IB_TAG_ASK, on_atomic_message, true);
    if (closing) {
        mca_btl_ib_delivery_close();
    }
}

/* A connection with packets outstanding, whose numbers are about to wrap round. */
static void set_up(input_t *input)
{
    static mca_btl_ib_buffer_t retained[BTL_IB_SEND_WINDOW];
    static struct ibv_qp qp;
    static struct ibv_srq srq;
    uint8_t options = take_byte(input);
    bool shared = options & 1;
    in_order = options & 2;
    set_handlers(0xf0 == (options & 0xf0));
    mca_btl_ib_rings = (mca_btl_ib_rings_t){0};
    mca_btl_ib_timed_endpoints = NULL;
    buffers = (mca_btl_ib_receives_t){.batch = 2, .count = 16, .srq = shared ? &srq : NULL};
    connections[0] = connections[1] = (mca_btl_ib_connection_t){
        .endpoint = &peer_endpoint, .qp.receives = &buffers, .port = &mca_btl_ib_fabric.ports[0]};
    const uint32_t first = UINT32_MAX - 20;
    connected = (mca_btl_ib_connected_t){.replay = {.active = options & 8, .acked = first}};
    peer_endpoint = (mca_btl_ib_endpoint_t){
        .peer = &peer,
        .sender = {.connection = &connections[0],
                   .qp = &qp,
                   .max_inline = options & 4 ? 64 : 512,
                   .retained.tail = &peer_endpoint.sender.retained.head},
        .connected = &connected,
        .credits = mca_btl_ib_credits_start(shared ? 0 : 16, shared ? 0 : 16),
        .sequence = {.next = first,
                     .delivered = first,
                     .acked = first,
                     .expected = first,
                     .ack_sent = first,
                     .ack_every = BTL_IB_SEND_WINDOW / 2},
    };
    for (int count = take_byte(input) % (BTL_IB_SEND_WINDOW + 1); count > 0; --count) {
        retained[count - 1].holders = 2; /* so that it needs no pool to return to */
        retained[count - 1].seq = peer_endpoint.sequence.next++;
        mca_btl_ib_buffer_push(&peer_endpoint.sender.retained, &retained[count - 1]);
        peer_endpoint.credits.spent += mca_btl_ib_credits_allow_message(&peer_endpoint.credits);
    }
}

static size_t take_packet(input_t *input, uint8_t choice, size_t longest)
{
    enum {
        PLAIN,
        CONTROL,
        PACKED,
        RAW
    } shape = choice / 4 % 4;
    struct {
        mca_btl_ib_header_t header;
        union {
            mca_btl_ib_part_t part;
            mca_btl_ib_control_t control;
        };
    } model = {.header = {.seq = peer_endpoint.sequence.expected,
                          .ack = peer_endpoint.sequence.acked,
                          .reposted = peer_endpoint.credits.repaid,
                          .tag = CONTROL == shape ? BTL_IB_TAG_RING : TAG,
                          .flags = PACKED == shape ? BTL_IB_PACKED : 0},
               .control = {0}};
    if (PACKED == shape) {
        model.part.tag = TAG;
    } else if (CONTROL == shape) {
        model.control.kind = choice / 16 % (BTL_IB_RING_RETURN + 1);
        model.control.id = BTL_IB_RING_RETURN != model.control.kind; /* 1 names the peer's ring */
    }
    static const size_t lengths[RAW + 1] = {8, 8 + sizeof(mca_btl_ib_control_t), 16, 256};
    size_t length = lengths[shape] ^ take_byte(input);
    length = MIN(length, longest);
    arrival = take_variant(input, length, &model, sizeof(model));
    return length;
}

/* What no handler has had, and is not held, is lost. */
static void allow_delivery(size_t length)
{
    deliverable = MIN(deliverable, mca_btl_ib_delivery.held_bytes) + length;
}

/* Any bytes may be in the slot; unless sealed they would seldom pass the checksum. */
static void write_to_ring(input_t *input, uint8_t choice)
{
    const mca_btl_ib_ring_t *ring = &connected.ring;
    bool checked = ring->checked;
    size_t slot_size = mca_btl_ib_ring_slot_size(checked);
    size_t length = take_packet(input, choice, slot_size - mca_btl_ib_ring_record_size(0, checked));
    char record[BTL_IB_LONG_SLOT + 8];
    memcpy(record, arrival, length);
    size_t size = mca_btl_ib_ring_record_seal(
        record, (mca_btl_ib_stamp_t){length, peer_endpoint.sequence.expected}, checked);
    for (int spoilt = choice / 64; spoilt > 0; --spoilt) {
        size_t at = size - 1 - take_byte(input) % size;
        record[at] = (char) take_byte(input);
    }
    memcpy(mca_btl_ib_ring_slot_end(ring, peer_endpoint.sequence.expected) - size, record, size);
    if (choice & 32 && mca_btl_ib_ring_has_packet(ring, peer_endpoint.sequence.expected)) {
        allow_delivery(slot_size);
        mca_btl_ib_receive_from_ring(&peer_endpoint);
    }
}

static bool has_ring(void)
{
    return NULL != connected.ring.first_end;
}

static void send_packet(input_t *input, uint8_t choice)
{
    mca_btl_ib_connection_t *connection = &connections[0xf0 == (choice & 0xf0)];
    struct ibv_wc completion = {.byte_len = take_packet(input, choice, SIZE_MAX)};
    buffers.slabs[0].base = arrival;
    do {
        allow_delivery(connected.ring.slot_size);
    } while (has_ring() && !mca_btl_ib_receive_is_next(connection, &completion));
    allow_delivery(completion.byte_len);
    mca_btl_ib_on_receive(connection, completion.wr_id, completion.byte_len);
    REQUIRE(0 == connection->readers);
}

static void check_endpoint(const mca_btl_ib_endpoint_t *endpoint)
{
    const mca_btl_ib_sender_t *sender = &endpoint->sender;
    const mca_btl_ib_remote_ring_t *ring = &connected.remote_ring;
    uint32_t retained = 0;
    for (const mca_btl_ib_buffer_t *at = sender->retained.head; NULL != at; at = at->next) {
        ++retained;
    }
    REQUIRE(retained == mca_btl_ib_unacknowledged(&endpoint->sequence));
    REQUIRE(mca_btl_ib_in_flight(&endpoint->sequence) <= retained);
    REQUIRE(!connected.replay.active
            || endpoint->sequence.next - connected.replay.acked <= retained);
    REQUIRE(0 == endpoint->credits.depth
            || mca_btl_ib_credits_left(&endpoint->credits) <= endpoint->credits.depth);
    REQUIRE(0 == ring->limit
            || mca_btl_ib_ring_record_size(ring->limit, ring->checked) <= ring->slot_size);
    REQUIRE(0 == ring->inline_limit
            || mca_btl_ib_ring_record_size(ring->inline_limit, ring->checked)
                   <= MIN(sender->max_inline, BTL_IB_SHORT_SLOT));
    REQUIRE(mca_btl_ib_rings.count == has_ring());
}

/* From an MPI thread to the service thread, or back. */
static void change_thread(void)
{
    mca_btl_ib_delivery.diverted ^= BTL_IB_ON_SERVICE_THREAD;
    if (!(mca_btl_ib_delivery.diverted & BTL_IB_ON_SERVICE_THREAD)) {
        mca_btl_ib_deliver_held();
        REQUIRE(0 == mca_btl_ib_delivery.held_bytes);
    }
}

static void step(input_t *input)
{
    uint8_t choice = take_byte(input);
    if (3 == choice % 8) {
        for (int i = 0; i < 64 && !has_ring(); ++i) {
            mca_btl_ib_ring_consider(&peer_endpoint);
        }
    } else if (7 == choice % 8) {
        change_thread();
    } else if (2 == choice % 4 && has_ring()) {
        write_to_ring(input, choice);
    } else {
        send_packet(input, choice);
    }
    check_endpoint(&peer_endpoint);
    free(arrival);
    arrival = NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    set_up(&input);
    while (input.left > 0) {
        step(&input);
    }
    mca_btl_ib_delivery_close();
    REQUIRE(0 == mca_btl_ib_delivery.held_bytes);
    mca_btl_ib_unpin_and_free(connections[0].ring);
    free(connected.remote_ring.slots);
    return 0;
}
