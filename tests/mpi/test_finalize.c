/* MPI_Finalize in every state of a connection. Open MPI's barrier is off, since it would bring
 * connections to rest first. The time limit and the check for pinned memory give the verdict. */
#include "harness/counters.h"
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"

static void send_and_forget(int to, const void *data, size_t size)
{
    MPI_Request request;
    MPI_Isend(data, (int) size, MPI_BYTE, to, 1, job.comm, &request);
    MPI_Request_free(&request);
}

static void barrier_outside_mpi(void)
{
    for (int peer = 1; 0 == job.rank && peer < job.size; peer++) {
        event_wait("arrived", peer);
    }
    for (int peer = 1; 0 == job.rank && peer < job.size; peer++) {
        event_send("all-arrived", peer);
    }
    if (0 != job.rank) {
        event_send("arrived", 0);
        event_wait("all-arrived", 0);
    }
}

/* Nobody leaves while another still needs an answer. */
static void connect_everyone(void)
{
    exchange_with_all(0, 100, 0);
    exchange_with_all(0, 100 * KIB, 1);
    verdict_prove();
    barrier_outside_mpi();
}

static void no_connection(void)
{
    EXPECT(0 == counter("connections"), "MPI_Init made a connection");
    job_finalize();
}

static void let_rank_0_finalize(void)
{
    event_send("stopped", 0);
    event_wait("finalizing", 0);
    sleep_seconds(1);
}

/* The last rank must be on another host than rank 0, which waits for it in MPI_Finalize.
 * Where there are datagrams, one is unanswered instead, and no connection need follow. */
static void half_made(void)
{
    static const char data[8];
    int last = job.size - 1;
    if (0 == job.rank) {
        event_wait("stopped", last);
        count_t before = counter("queue_pairs") + counter("datagrams");
        send_and_forget(last, data, sizeof(data));
        while (counters_exist() && before == counter("queue_pairs") + counter("datagrams")) {
            make_progress();
        }
        EXPECT(0 == counter("connections"), "a stopped rank answered");
        event_send("finalizing", last);
    } else if (last == job.rank) {
        char received[sizeof(data)];
        stay_stopped_during(let_rank_0_finalize);
        MPI_Recv(received, sizeof(received), MPI_BYTE, 0, MPI_ANY_TAG, job.comm, MPI_STATUS_IGNORE);
    }
    job_finalize();
}

/* Nobody receives these, and there are more than the connection can hold. */
static void traffic_in_flight(void)
{
    static const char data[100 * KIB];
    connect_everyone();
    for (int id = 0; id < 500; id++) {
        send_and_forget(job_layout.next, data, random_size(job.rank, id, sizeof(data)));
    }
    job_finalize();
}

static void peer_gone(void)
{
    connect_everyone();
    if (job_layout.leads) {
        event_wait("gone", job_layout.partner);
        for (int i = 0; i < 1000; i++) {
            make_progress();
        }
    }
    job_finalize();
    if (job_layout.follows) {
        event_send("gone", job_layout.partner);
    }
}

/* For comparison with btl_ib_report: nothing moves before MPI_T starts to count, or after. A peer's
 * finalize would close this rank's queue pairs, so the others wait until it has reported. */
static void last_counters(int reporter)
{
    barrier_outside_mpi();
    connect_everyone();
    if (reporter == job.rank) {
        counters_print();
    } else {
        event_wait("gone", reporter);
    }
    job_finalize();
    for (int peer = 0; reporter == job.rank && peer < job.size; peer++) {
        if (peer != reporter) {
            event_send("gone", peer);
        }
    }
}

static void last_counters_of_0(void)
{
    last_counters(0);
}

static void last_counters_of_1(void)
{
    last_counters(1);
}

const test_t finalize_tests[] = {
    {"finalize.unconnected", no_connection, TEST_FIRST | TEST_FINALIZES},
    {"finalize.half_made", half_made, TEST_FIRST | TEST_FINALIZES},
    {"finalize.in_flight", traffic_in_flight, TEST_FINALIZES},
    {"finalize.peer_gone", peer_gone, TEST_FINALIZES},
    {"finalize.counters_of_0", last_counters_of_0, TEST_FIRST | TEST_FINALIZES},
    {"finalize.counters_of_1", last_counters_of_1, TEST_FIRST | TEST_FINALIZES},
    {0},
};
