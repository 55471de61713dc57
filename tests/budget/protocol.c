/* Whatever the wire loses, doubles or delays, each message arrives once, whole and in order. Once
 * the wire heals, all arrive in bounded time, and both ends fall silent and free their flows. */
#include "btl_ib/core/btl_ib_progress.h"
#include "tests/budget/wire.h"
#include "tests/unit/property.h"

#include <sys/param.h>

enum {
    TAG = 65,
    STEPS = 150,
    LONGEST = WIRE_BUFFER_SIZE - sizeof(mca_btl_ib_header_t),
};

typedef struct {
    mca_btl_ib_endpoint_t *endpoint;
    unsigned sent, received;
    uint32_t sizes[STEPS];
} end_t;

static end_t ends[2];
static char text[LONGEST + STEPS];   /* message n is the part that starts at n */
static unsigned lose, repeat, delay; /* one datagram in so many */
static int dead_address;
static uint32_t longest_carried; /* on the first address */

static void on_send(wire_datagram_t *datagram)
{
    REQUIRE(datagram->size <= 128U << mca_btl_ib_fabric.addresses[datagram->from].wire.mtu);
    if (dead_address == datagram->from
        || (0 == datagram->from && datagram->size > longest_carried)) {
        return;
    }
    for (int copies = one_in(lose) ? 0 : 1 + one_in(repeat); copies > 0; --copies) {
        datagram->arrives = wire.now + (one_in(delay) ? between(1, 30 * BTL_IB_MS) : 0);
        wire_carry(datagram);
    }
}

static void on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    end_t *end = &ends[from == ends[1].endpoint];
    const end_t *other = &ends[from != ends[1].endpoint];
    REQUIRE(TAG == tag && end->received < other->sent && size == other->sizes[end->received]);
    REQUIRE(0 == memcmp(message, text + end->received++, size));
}

static void send_next(end_t *end)
{
    const char *data = text + end->sent;
    size_t size = end->sizes[end->sent++] = between(0, one_in(3) ? LONGEST : 300);
    char *room = one_in(2) ? mca_btl_ib_reserve_buffer(end->endpoint, size) : NULL;
    if (NULL != room) {
        memcpy(room, data, size);
        mca_btl_ib_commit(end->endpoint, TAG, size);
        return;
    }
    size_t head = one_in(2) ? size : size / 4;
    mca_btl_ib_message_t *message = mca_btl_ib_message_alloc(end->endpoint, head);
    memcpy(message->data, data, head);
    message->tail = data + head;
    message->tail_size = size - head;
    (void) mca_btl_ib_send(end->endpoint, message, TAG, 0);
}

/* Returns whether anything is pending. */
static bool run_for(mca_btl_ib_time_t time)
{
    wire.now += time;
    while (mca_btl_ib_poll() > 0) {
    }
    return mca_btl_ib_run_timers();
}

static bool is_at_rest(const end_t *end, const end_t *other)
{
    return end->received == other->sent && NULL == end->endpoint->flow;
}

static void property(void)
{
    wire_open(between(IBV_MTU_256, IBV_MTU_4096), between(IBV_MTU_256, IBV_MTU_4096));
    wire.on_send = on_send;
    mca_btl_ib_set_handler(TAG, on_message, false);
    lose = between(3, 60), repeat = between(2, 60), delay = between(2, 60);
    dead_address = -1;
    longest_carried = UINT32_MAX;
    const uint32_t first = UINT32_MAX - between(0, STEPS);
    for (int i = 0; i < 2; ++i) {
        ends[i] = (end_t){.endpoint = wire_peer(WIRE_FIRST_PEER + i)};
        mca_btl_ib_sequence_t *sequence = &ends[i].endpoint->sequence;
        sequence->next = sequence->delivered = sequence->acked = first;
        sequence->expected = sequence->ack_sent = first;
    }
    for (int step = 0; step < STEPS; ++step) {
        wire.is_send_queue_full = one_in(20);
        if (one_in(2 * STEPS)) {
            dead_address = longest_carried < UINT32_MAX ? -1 : (int) between(0, 1);
        } else if (dead_address < 0 && one_in(4 * STEPS)) {
            longest_carried = 256; /* as behind a switch with a smaller MTU */
        }
        if (one_in(3)) {
            (void) run_for(between(0, one_in(10) ? 40 * BTL_IB_MS : 100));
        } else {
            send_next(&ends[one_in(3)]);
        }
    }
    /* A path that has died stays dead. */
    wire.is_send_queue_full = false;
    lose = UINT32_MAX;
    mca_btl_ib_time_t deadline = wire.now + 30 * BTL_IB_SECOND;
    while (run_for(5 * BTL_IB_MS) || !is_at_rest(&ends[0], &ends[1])
           || !is_at_rest(&ends[1], &ends[0])) {
        REQUIRE(wire.now < deadline);
    }
    REQUIRE(!ends[0].endpoint->peer->has_fault && !ends[1].endpoint->peer->has_fault);
    wire_close();
}

int main(int argc, char **argv)
{
    random_fill(text, sizeof(text));
    return for_each_seed(argc, argv, 1000, property);
}
