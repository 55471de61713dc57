/* What a message may cost, in counts rather than time. For default settings only. */
#include "harness/allocations.h"
#include "harness/counters.h"
#include "harness/locks.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void large_messages_are_not_copied(void)
{
    const size_t size = (size_t) scaled(4, 1) * MIB + 123;
    const int count = 4;
    count_t copied = counter("copied_bytes"), sent = counter("send_bytes");
    count_t direct = counter("get_bytes") + counter("put_bytes");
    for (int id = 0; id < count; id++) {
        exchange_checked(job_layout.next, job_layout.previous, 0, size, id);
    }
    MPI_Barrier(job.comm);
    copied = counter("copied_bytes") - copied;
    sent = counter("send_bytes") - sent;
    direct = counter("get_bytes") + counter("put_bytes") - direct;

    count_t allowance = count * size / 100;
    EXPECT(copied <= allowance, "%llu bytes were copied", copied);
    EXPECT(sent <= allowance, "%llu bytes went as sends", sent);
    count_t crossed = sum_over_ranks(job_is_remote(job_layout.next) ? count * size : 0);
    direct = sum_over_ranks(direct);
    EXPECT(0 != job.rank || direct >= crossed, "RDMA moved %llu of %llu bytes", direct, crossed);
}

/* A job's first messages go by datagram, which registers neither buffer. */
static void shift_until_read(unsigned char *out, unsigned char *in, size_t size, int id)
{
    for (int tries = 0, waits = 1; waits && tries < 200; tries++) {
        count_t before = counter("get_bytes");
        shift_buffers(out, in, size, 0, id);
        bool was_copied = job_is_remote(job_layout.previous) && before == counter("get_bytes");
        waits = 0 != max_over_ranks(was_copied);
    }
}

static void expect_reuse(unsigned char *out, unsigned char *in, size_t size)
{
    const int count = 20;
    shift_until_read(out, in, size, count);
    count_t made = counter("registrations");
    for (int id = 0; id < count; id++) {
        shift_buffers(out, in, size, 0, id);
    }
    made = counter("registrations") - made;
    /* A few may come from ib's own buffers growing. */
    EXPECT(made < count / 4, "%llu registrations for %d reuses of two buffers", made, count);
}

static void registrations_are_reused(void)
{
    const size_t size = 256 * KIB;
    static unsigned char in_data[256 * KIB];
    unsigned char on_stack[256 * KIB];
    unsigned char *allocated = buffer_new(2 * size, 0), *mapped = map_pages(2 * size);
    unsigned char *heap = sbrk(2 * (intptr_t) size);
    REQUIRE(-1 != (intptr_t) heap);
    expect_reuse(allocated, allocated + size, size);
    expect_reuse(heap, heap + size, size);
    expect_reuse(mapped, mapped + size, size);
    expect_reuse(on_stack, in_data + 4 * KIB,
                 size - 4 * KIB); /* the file may hold the first page */
    munmap(mapped, 2 * size);
    buffer_free(allocated, 2 * size);
}

static unsigned long allocations_for_small_messages(int count)
{
    const size_t sizes[] = {0, 8, 200, 2000};
    unsigned char out[2000], in[2000];
    unsigned long before = allocations_made();
    for (int id = 0; id < count; id++) {
        shift_buffers(out, in, sizes[id % LENGTH(sizes)], 0, id);
    }
    return allocations_made() - before;
}

static void small_messages_allocate_nothing(void)
{
    /* A call from inside a library must be seen, or a count of zero means nothing. */
    char *(*volatile duplicate)(const char *) = strdup;
    unsigned long before = allocations_made();
    free(duplicate("probe"));
    EXPECT(allocations_made() > before, "allocations are not being counted");

    int count = scaled(2000, 500);
    allocations_for_small_messages(count);
    unsigned long made = allocations_for_small_messages(count);
    /* Pools may still grow now and then. */
    EXPECT(made <= (unsigned long) count / 50, "%lu allocations for %d messages", made, count);
    verdict_note("allocations=%llu messages=%d", max_over_ranks(made), count);
}

/* The core's lock is inline. A large message's registration takes a mutex, and must be counted, or
 * zero would mean nothing. */
static unsigned long mutexes_to_send(size_t size, int count)
{
    unsigned char *data = buffer_new(size, 0);
    unsigned long locks = 0;
    for (int id = 0; id < count; id++) {
        MPI_Request request;
        payload_fill(data, size, job.rank, id);
        component_locks_count();
        MPI_Isend(data, (int) size, MPI_BYTE, job_layout.next, 0, job.comm, &request);
        locks += component_locks_stop();
        receive_checked(job_layout.previous, 0, size, id);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    buffer_free(data, size);
    return locks;
}

static void small_messages_take_no_mutex(void)
{
    const int count = 200;
    exchange_with_all(0, 8, 0);
    mutexes_to_send(64, count); /* the pools grow */
    unsigned long small = mutexes_to_send(64, count), large = mutexes_to_send(64 * KIB, 1);
    if (job_is_remote(job_layout.next)) {
        EXPECT(0 == small && large > 0, "%lu mutexes for %d small sends, and %lu for a large one",
               small, count, large);
    }
    verdict_note("locks=%llu messages=%d", max_over_ranks(small), count);
}

const test_t cost_tests[] = {
    {"costs.zero_copy", large_messages_are_not_copied, 0},
    {"costs.registration_cache", registrations_are_reused, 0},
    {"costs.no_allocation", small_messages_allocate_nothing, TEST_BY_NAME},
    {"costs.locks", small_messages_take_no_mutex, 0},
    {0},
};
