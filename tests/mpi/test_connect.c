/* First contact: who connects when, and what it costs. */
#include "harness/counters.h"
#include "harness/events.h"
#include "harness/message.h"

#define MAX_DEVICES 4

/* MPI_Init ends in a barrier, so every pair of ranks connects within moments of each other. */
static void both_connect_at_once(void)
{
    for (int id = 0; id < 3; id++) {
        exchange_with_all(0, 100, id);
    }
}

static void late_peer(void)
{
    int late = job.size - 1;
    if (late != job.rank) {
        send_checked(late, 0, 100, 0);
        exchange_checked(late, late, 0, 100 * KIB, 1);
        return;
    }
    compute_seconds(options.seconds > 0 ? options.seconds : 3);
    for (int peer = 0; peer < late; peer++) {
        receive_checked(peer, 0, 100, 0);
        exchange_checked(peer, peer, 0, 100 * KIB, 1);
    }
}

static void ring_connects_neighbours_only(void)
{
    int next = (job.rank + 1) % job.size, previous = (job.rank + job.size - 1) % job.size;
    for (int id = 0; id < 10; id++) {
        exchange_checked(next, previous, 0, 1000, id);
        exchange_checked(previous, next, 1, 1000, id);
    }
    count_t connections = counter("connections"), queue_pairs = counter("queue_pairs");
    EXPECT(connections <= 2, "%llu connections for two neighbours", connections);
    /* Each device may also have a queue pair for the handshake. */
    EXPECT(queue_pairs <= 2 + MAX_DEVICES, "%llu queue pairs for two neighbours", queue_pairs);

    /* A barrier along the ring, so that all read their counters before any further connection. */
    for (int step = 0; step < job.size; step++) {
        exchange_checked(next, previous, 2, 1, step);
    }
    verdict_note("queue_pairs=%llu", max_over_ranks(queue_pairs));
}

/* Registered user buffers count too, so these two come before any test with large messages. */
static void expect_pinned_at_most(count_t limit)
{
    count_t own = counter("pinned_bytes"), kernel = process_status_bytes("VmPin");
    EXPECT(own <= limit, "pinned_bytes is %llu, over %llu", own, limit);
    EXPECT(kernel <= limit, "VmPin is %llu, over %llu", kernel, limit);
    own = max_over_ranks(own);
    kernel = max_over_ranks(kernel);
    EXPECT(0 != job.rank || own > 0, "pinned_bytes is 0 after traffic");
    verdict_note("pinned_bytes=%llu VmPin=%llu", own, kernel);
}

static void pinned_after_first_contact(void)
{
    exchange_checked(job_layout.next, job_layout.previous, 0, 1000, 0);
    expect_pinned_at_most(5 * MIB / 2);
}

static void pinned_with_all_peers(void)
{
    for (int id = 0; id < 4; id++) {
        exchange_with_all(0, 1000, id);
    }
    expect_pinned_at_most(8 * MIB);
}

/* For a job on one host with shared memory, which must not pay for ib. */
static void one_host_pins_nothing(void)
{
    EXPECT(1 == job_layout.hosts, "this test needs a job on one host");
    exchange_with_all(0, 100, 0);
    exchange_with_all(0, MIB, 1);
    const char *const unused[] = {"send_messages", "get_bytes", "connections", "pinned_bytes"};
    for (int i = 0; i < LENGTH(unused); i++) {
        EXPECT(0 == counter(unused[i]), "%s is %llu", unused[i], counter(unused[i]));
    }
    EXPECT(0 == process_status_bytes("VmPin"), "VmPin is not 0");
}

const test_t connect_tests[] = {
    {"connect.at_once", both_connect_at_once, TEST_FIRST},
    {"connect.late_peer", late_peer, TEST_FIRST},
    {"connect.ring", ring_connects_neighbours_only, TEST_FIRST},
    {"pinned.first_contact", pinned_after_first_contact, TEST_BY_NAME},
    {"pinned.all_peers", pinned_with_all_peers, TEST_BY_NAME},
    {"pinned.one_host", one_host_pins_nothing, TEST_BY_NAME | TEST_IDLE},
    {0},
};
