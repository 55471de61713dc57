/* Usage: many_peers COUNT
 * Exchanges a message with each of so many simulated peers, and prints the heap that then remains
 * for each. After that it runs the three functions named count_*, whose instructions callgrind can
 * count. */
#include "btl_ib/core/btl_ib_progress.h"
#include "tests/budget/wire.h"

#include <malloc.h>
#include <stdio.h>

enum {
    TAG = 65,
    REPEATS = 1024,
};

static unsigned count, received;

static void on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    uint32_t rank = mca_btl_ib_endpoint_name(from).vpid ^ 1;
    received += TAG == tag && sizeof(rank) == size && 0 == memcmp(message, &rank, size);
}

static void send_to(uint32_t rank)
{
    mca_btl_ib_endpoint_t *endpoint = wire_peer(rank);
    memcpy(mca_btl_ib_reserve_buffer(endpoint, sizeof(rank)), &rank, sizeof(rank));
    mca_btl_ib_commit(endpoint, TAG, sizeof(rank));
}

static void settle(void)
{
    while (mca_btl_ib_poll() > 0 || mca_btl_ib_run_timers() || NULL != mca_btl_ib_timed_endpoints) {
    }
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

__attribute__((noinline)) static void count_progress(void)
{
    for (int i = 0; i < REPEATS; ++i) {
        (void) mca_btl_ib_progress();
    }
}

/* One datagram is lost, and stays unacknowledged. */
static void lose(wire_datagram_t *datagram)
{
    (void) datagram;
}

__attribute__((noinline)) static void count_timers(void)
{
    for (int i = 0; i < REPEATS; ++i) {
        (void) mca_btl_ib_run_timers();
        mca_btl_ib_run_keepalive_timer();
    }
}

__attribute__((noinline)) static void count_lookups(void)
{
    for (uint32_t i = 0, random = 1; i < REPEATS; ++i) {
        random = random * 1664525 + 1013904223;
        received -= NULL
                    == mca_btl_ib_endpoint_get(
                        (opal_process_name_t){1, WIRE_FIRST_PEER + (random >> 8) % count});
    }
}

int main(int argc, char **argv)
{
    count = 2 == argc ? strtoul(argv[1], NULL, 10) / 2 * 2 : 0;
    if (count < 4) {
        (void) fputs("Usage: many_peers COUNT\n", stderr);
        return 2;
    }
    wire_open(IBV_MTU_4096, IBV_MTU_4096);
    mca_btl_ib_set_handler(TAG, on_message, false);
    /* The first pair pays for what all share, such as the pool of buffers. */
    size_t before = 0;
    for (uint32_t i = 0; i < count; i += 2) {
        send_to(WIRE_FIRST_PEER + i);
        send_to(WIRE_FIRST_PEER + i + 1);
        settle();
        before = 0 == i ? heap_in_use() : before;
    }
    printf("%zu bytes for each peer\n", (heap_in_use() - before) / (count - 2));
    count_progress();
    count_lookups();
    wire.on_send = lose;
    send_to(WIRE_FIRST_PEER);
    count_timers();
    printf("%u of %u messages arrived\n", received, count);
    wire_close();
    return received != count;
}
