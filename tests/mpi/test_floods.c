/* More messages than there are buffers or credits: nothing may deadlock or grow without bound. */
#include "harness/counters.h"
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <stdlib.h>

/* Long enough for a sender to use up its buffers and credits. No verdict depends on it. */
#define PAUSE_SECONDS 0.5

/* Keeps the job's total work the same as ranks are added. */
static int per_pair(int total)
{
    return total / (job.size / 2);
}

static message_t *start_flood(int to, int count, size_t limit)
{
    message_t *sends = allocate((size_t) count, sizeof(*sends));
    for (int id = 0; id < count; id++) {
        sends[id] = message_send(to, 0, random_size(job.rank, id, limit), id);
    }
    return sends;
}

static void receive_flood(int from, int count, size_t limit)
{
    for (int id = 0; id < count; id++) {
        receive_checked(from, 0, random_size(from, id, limit), id);
    }
}

static void finish_flood(message_t *sends, int count)
{
    messages_finish(sends, count);
    free(sends);
}

/* The last message is received first, so all the others are unexpected at once. */
static void unexpected_messages(void)
{
    const int count = 100000;
    const size_t limit = 64;
    if (0 == job.rank) {
        message_t *sends = start_flood(job_layout.partner, count, limit);
        send_checked(job_layout.partner, 1, 8, count);
        finish_flood(sends, count);
    } else if (0 == job_layout.partner) {
        MPI_Probe(0, 1, job.comm, MPI_STATUS_IGNORE);
        receive_flood(0, count, limit);
        receive_checked(0, 1, 8, count);
    }
}

static void many_to_one(bool slow_root)
{
    const size_t limit = 32 * KIB;
    int each = 100 + scaled(10000, 500) / (job.size - 1);
    if (0 != job.rank) {
        finish_flood(start_flood(0, each, limit), each);
        return;
    }
    int *next_id = allocate((size_t) job.size, sizeof(*next_id));
    unsigned char *data = buffer_new(limit, 0);
    int total = each * (job.size - 1);
    for (int i = 0; i < total; i++) {
        if (slow_root && 0 == i % (total / 20)) {
            sleep_seconds(0 == i ? PAUSE_SECONDS : PAUSE_SECONDS / 20);
        }
        MPI_Status status;
        MPI_Recv(data, (int) limit, MPI_BYTE, MPI_ANY_SOURCE, 0, job.comm, &status);
        int sender = status.MPI_SOURCE, id = next_id[sender]++;
        check_received(data, random_size(sender, id, limit), sender, id, &status);
    }
    buffer_free(data, limit);
    free(next_id);
}

static void many_to_one_fast(void)
{
    many_to_one(false);
}

static void many_to_one_slow(void)
{
    many_to_one(true);
}

static void let_others_send(void)
{
    for (int peer = 1; peer < job.size; peer++) {
        event_send("stopped", peer);
    }
    for (int peer = 1; peer < job.size; peer++) {
        event_wait("sent", peer);
    }
}

/* All that the senders may post waits at once. A root that only slept could keep up with them,
 * through its service thread. */
static void many_to_one_stopped(void)
{
    const int count = 100;
    const size_t limit = KIB;
    exchange_with_all(0, 8, count);
    if (0 == job.rank) {
        stay_stopped_during(let_others_send);
        for (int peer = 1; peer < job.size; peer++) {
            receive_flood(peer, count, limit);
        }
    } else {
        event_wait("stopped", 0);
        message_t *sends = start_flood(0, count, limit);
        event_send("sent", 0);
        finish_flood(sends, count);
    }
}

static void all_to_all(void)
{
    const size_t sizes[] = {0, 8, 300, 8000, 20000};
    int rounds = 1 + scaled(60, 8) / job.size;
    for (int id = 0; id < rounds * LENGTH(sizes); id++) {
        exchange_with_all(0, sizes[id % LENGTH(sizes)], id);
    }
}

/* Both directions run dry together, so credits and acknowledgements cannot ride on data. */
static void two_way(void)
{
    const size_t limits[] = {64, 8 * KIB, 64 * KIB};
    for (int i = 0; i < LENGTH(limits); i++) {
        int count = 300 + per_pair(scaled(5000, 300));
        message_t *sends = start_flood(job_layout.partner, count, limits[i]);
        receive_flood(job_layout.partner, count, limits[i]);
        finish_flood(sends, count);
    }
}

/* Eager sends need no matching receive, so each end sends all before it receives any. */
static void two_way_blocking(void)
{
    const size_t limit = size_parameter("eager_limit") / 2 + 1;
    int count = 300 + per_pair(scaled(5000, 500));
    for (int id = 0; id < count; id++) {
        send_checked(job_layout.partner, 0, random_size(job.rank, id, limit), id);
    }
    receive_flood(job_layout.partner, count, limit);
}

/* The receiver starts late and never answers, so only ib itself can return credits. */
static void one_way(void)
{
    const size_t limits[] = {64, 4 * KIB};
    int count = 500 + per_pair(scaled(20000, 1000));
    if (job_layout.follows) {
        sleep_seconds(PAUSE_SECONDS);
    }
    for (int i = 0; i < LENGTH(limits); i++) {
        if (job_layout.leads) {
            finish_flood(start_flood(job_layout.partner, count, limits[i]), count);
        } else {
            receive_flood(job_layout.partner, count, limits[i]);
        }
    }
}

/* 32 MiB or more is offered to a sleeping receiver; the sender may hold 8 MiB of it. */
static void sender_far_ahead(void)
{
    unsigned char data[4000];
    int count = scaled(50000, 8400);
    if (0 == job.rank) {
        count_t heap = process_status_bytes("RssAnon"), pinned = counter("pinned_bytes");
        for (int id = 0; id < count; id++) {
            payload_fill(data, sizeof(data), job.rank, id);
            MPI_Send(data, sizeof(data), MPI_BYTE, job_layout.partner, 0, job.comm);
        }
        count_t heap_after = process_status_bytes("RssAnon");
        EXPECT(heap_after <= heap + 8 * MIB, "memory grew by %llu bytes", heap_after - heap);
        EXPECT(counter("pinned_bytes") <= pinned + 8 * MIB, "pinned memory grew by over 8 MiB");
    } else if (0 == job_layout.partner) {
        sleep_seconds(4 * PAUSE_SECONDS);
        for (int id = 0; id < count; id++) {
            receive_checked(0, 0, sizeof(data), id);
        }
    }
}

/* Requests cannot wait for room, but the copies of their data must: 160 MB are on offer. */
static void requests_far_ahead(void)
{
    const int count = 20000;
    unsigned char data[8000];
    if (0 == job.rank) {
        MPI_Request *sends = allocate((size_t) count, sizeof(MPI_Request));
        payload_fill(data, sizeof(data), job.rank, 0);
        event_wait("asleep", job_layout.partner);
        count_t before = process_status_bytes("RssAnon");
        for (int i = 0; i < count; i++) {
            MPI_Isend(data, sizeof(data), MPI_BYTE, job_layout.partner, 0, job.comm, &sends[i]);
        }
        count_t after = process_status_bytes("RssAnon");
        EXPECT(after <= before + 80 * MIB, "memory grew by %llu bytes", after - before);
        verdict_note("growth=%lld", (long long) (after - before));
        event_send("offered", job_layout.partner);
        MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
        free(sends);
    } else if (0 == job_layout.partner) {
        event_send("asleep", 0);
        event_wait("offered", 0);
        for (int i = 0; i < count; i++) {
            receive_checked(0, 0, sizeof(data), 0);
        }
    }
}

const test_t flood_tests[] = {
    /* These two go early in a job, before other tests leave freed memory that would hide growth. */
    {"floods.far_ahead", sender_far_ahead, TEST_BY_NAME},
    {"floods.requests_far_ahead", requests_far_ahead, TEST_BY_NAME},
    {"floods.unexpected", unexpected_messages, 0},
    {"floods.many_to_one", many_to_one_fast, 0},
    {"floods.slow_root", many_to_one_slow, 0},
    {"floods.stopped_root", many_to_one_stopped, TEST_BY_NAME},
    {"floods.all_to_all", all_to_all, 0},
    {"floods.two_way", two_way, 0},
    {"floods.two_way_blocking", two_way_blocking, 0},
    {"floods.one_way", one_way, 0},
    {0},
};
