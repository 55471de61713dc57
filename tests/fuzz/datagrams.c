/* A run of datagrams from one peer through the real core: their headers, reassembly, replies, and
 * the puts and gets that come as messages. The run goes on after one has been rejected. */
#include "btl_ib/core/btl_ib_progress.h"
#include "btl_ib/memory/btl_ib_keys.h"
#include "btl_ib/messages/btl_ib_deliver.h"
#include "tests/budget/wire.h"
#include "tests/fuzz/fuzz.h"

enum {
    TAG = 65,
    RKEY = 7,
    WINDOW_SIZE = 600,
};

static mca_btl_ib_endpoint_t *endpoint;
static char *window;
static size_t deliverable; /* the bytes that have come and that no handler has had */

static void on_send(wire_datagram_t *datagram)
{
    REQUIRE(mca_btl_ib_ud_header_is_sound(&datagram->header, datagram->size, WIRE_BUFFER_SIZE));
    REQUIRE(datagram->size <= 128U << mca_btl_ib_fabric.addresses[datagram->from].wire.mtu);
}

static void on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    static char copy[WIRE_BUFFER_SIZE];
    REQUIRE(NULL != from && TAG == tag && size <= deliverable && 0 == (uintptr_t) message % 8);
    memcpy(copy, message, size);
    __asm__("" ::"r"(copy) : "memory"); /* keeps the copy, which is what ASan checks */
    deliverable -= size;
}

static void arrive(input_t *input, uint8_t choice)
{
    static wire_datagram_t datagram;
    bool asks = choice & 8;
    mca_btl_ib_place_t have = mca_btl_ib_flow_received(endpoint);
    const struct {
        mca_btl_ib_ud_header_t ud;
        mca_btl_ib_header_t header;
        mca_btl_ib_control_t control;
    } model = {{.version = BTL_IB_WIRE_VERSION,
                .mtu = IBV_MTU_256,
                .token = WIRE_TOKEN,
                .jobid = 1,
                .vpid = WIRE_FIRST_PEER,
                .buffer_size = WIRE_BUFFER_SIZE,
                .length = (sizeof(model) - sizeof(model.ud)) << (choice >> 4 & 1),
                .at = have,
                .ack = {endpoint->sequence.acked, 0}},
               {.tag = asks ? BTL_IB_TAG_ASK : TAG},
               {.kind = BTL_IB_ASK_PUT + (choice >> 5) % 3,
                .id = 1,
                .address = choice >> 5 == 2 ? 0 : (uintptr_t) window,
                .operand = 8,
                .rkeys = {RKEY}}};
    datagram.to = choice >> 7;
    datagram.size = sizeof(model) ^ take_byte(input);
    void *bytes = take_variant(input, datagram.size, &model, sizeof(model));
    memcpy(datagram.bytes, bytes, datagram.size);
    free(bytes);
    deliverable += datagram.size;
    wire_carry(&datagram);
    (void) mca_btl_ib_poll();
}

static void send_message(size_t size)
{
    mca_btl_ib_message_t *message
        = endpoint->peer->gone ? NULL : mca_btl_ib_message_alloc(endpoint, size);
    if (NULL != message) {
        memset(message->data, 0, size);
        (void) mca_btl_ib_send(endpoint, message, TAG, 0);
    }
}

static void ignore(mca_btl_ib_completion_t *completion)
{
    (void) completion;
}

static void start_get(void)
{
    static mca_btl_ib_completion_t completion = {.done = ignore};
    static const mca_btl_ib_region_t region;
    mca_btl_ib_get(
        &(mca_btl_ib_operation_t){endpoint, window, &region, 0, &region.keys, &completion},
        WINDOW_SIZE);
}

static void check_endpoint(void)
{
    uint32_t retained = 0;
    for (const mca_btl_ib_buffer_t *at = endpoint->sender.retained.head; NULL != at;
         at = at->next) {
        ++retained;
    }
    REQUIRE(retained == mca_btl_ib_unacknowledged(&endpoint->sequence));
    REQUIRE(1 <= endpoint->ud.window && endpoint->ud.window <= BTL_IB_WIDEST_UD_WINDOW);
    const mca_btl_ib_flow_t *flow = endpoint->flow;
    REQUIRE(NULL == flow
            || (!mca_btl_ib_place_is_after(flow->acked, flow->cursor)
                && !mca_btl_ib_is_after(flow->cursor.seq, endpoint->sequence.next)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    wire_open(IBV_MTU_256, IBV_MTU_1024);
    wire.on_send = on_send;
    mca_btl_ib_set_handler(TAG, on_message, true);
    endpoint = wire_peer(WIRE_FIRST_PEER);
    deliverable = 0;
    const struct ibv_mr region
        = {.addr = window = calloc(1, WINDOW_SIZE), .length = WINDOW_SIZE, .rkey = RKEY};
    REQUIRE(mca_btl_ib_keys_add(&region, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
    if (take_byte(&input) & 1) {
        start_get();
    }
    while (input.left > 0) {
        uint8_t choice = take_byte(&input);
        if (0 == choice % 8) {
            send_message((size_t) 8 * take_byte(&input));
        } else if (1 == choice % 8) {
            wire.now += 10 * BTL_IB_MS * take_byte(&input);
            (void) mca_btl_ib_run_timers();
        } else {
            arrive(&input, choice);
        }
        check_endpoint();
    }
    wire_close();
    mca_btl_ib_keys_remove(&region);
    free(window);
    return 0;
}
