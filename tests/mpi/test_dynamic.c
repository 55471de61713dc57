/* Spawned processes, which run this program with --child. */
#include "harness/counters.h"
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define CHILDREN        2
#define RECONNECTIONS   3
#define RELEASE_SECONDS 60

/* Every parent swaps messages with every child; both go through the peers in rank order. */
static size_t talk(MPI_Comm other, bool parent, int round)
{
    const size_t sizes[] = {8, 3000, 100 * KIB};
    size_t received = 0;
    int peers;
    MPI_Comm_remote_size(other, &peers);
    for (int peer = 0; peer < peers; peer++) {
        for (int i = 0; i < LENGTH(sizes); i++) {
            int id = 1 + round * LENGTH(sizes) + i, own_id = parent ? id : -id;
            unsigned char *out = buffer_new(sizes[i], i), *in = buffer_new(sizes[i], round);
            payload_fill(out, sizes[i], job.rank, own_id);
            MPI_Sendrecv(out, (int) sizes[i], MPI_BYTE, peer, 0, in, (int) sizes[i], MPI_BYTE, peer,
                         0, other, MPI_STATUS_IGNORE);
            payload_check(in, sizes[i], peer, -own_id);
            received += sizes[i];
            buffer_free(in, sizes[i]);
            buffer_free(out, sizes[i]);
        }
    }
    return received;
}

/* The children's counters are out of sight, but a parent sends as much as it receives. */
static void talk_and_disconnect(MPI_Comm *other, bool parent, int round)
{
    size_t received = talk(*other, parent, round);
    int own_failures = verdict_failures(), their_failures;
    MPI_Allreduce(&own_failures, &their_failures, 1, MPI_INT, MPI_SUM, *other);
    if (parent) {
        verdict_count_foreign(received);
        EXPECT(0 == their_failures, "the children failed %d checks", their_failures);
    }
    MPI_Comm_disconnect(other);
}

int dynamic_child(const char *port)
{
    MPI_Comm parents;
    MPI_Init(NULL, NULL);
    job.comm = MPI_COMM_WORLD;
    MPI_Comm_rank(job.comm, &job.rank);
    MPI_Comm_get_parent(&parents);
    REQUIRE(MPI_COMM_NULL != parents);
    talk_and_disconnect(&parents, false, 0);
    for (int round = 1; 0 != strcmp(port, "none") && round <= RECONNECTIONS; round++) {
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, job.comm, &parents);
        talk_and_disconnect(&parents, false, round);
    }
    MPI_Finalize();
    return 0 == verdict_failures() ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* All on the root's host: Open MPI 4.1 misnumbers children that oversubscribe several hosts. */
static void spawn_children(int root, char *port)
{
    char seed[32], host[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Get_processor_name(host, &length);
    snprintf(seed, sizeof(seed), "--seed=%d", options.seed);
    char *arguments[] = {seed, "--child", port, NULL};
    MPI_Info info;
    MPI_Comm children;
    MPI_Info_create(&info);
    MPI_Info_set(info, "map_by", "slot:oversubscribe");
    MPI_Info_set(info, "host", host);
    MPI_Comm_spawn(options.program, arguments, CHILDREN, info, root, job.comm, &children,
                   MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    talk_and_disconnect(&children, true, 0);
}

/* Makes every queue pair that the parents need among themselves, and shows that they work. */
static count_t exercise_parents(int round)
{
    exchange_with_all(0, 100, round);
    exchange_with_all(0, MIB, round);
    MPI_Barrier(job.comm);
    return counter("queue_pairs");
}

/* Where a case sets a budget, the parents' own connections come and go, and may fill it. */
static void expect_release(count_t before)
{
    const char *budget = getenv("OMPI_MCA_btl_ib_max_connections");
    count_t most = MAX(before, NULL != budget ? strtoull(budget, NULL, 0) : 0), now;
    double end = clock_seconds() + RELEASE_SECONDS;
    while ((now = counter("queue_pairs")) > most && clock_seconds() < end) {
        make_progress();
        sleep_seconds(0.001);
    }
    EXPECT(now <= most, "%llu queue pairs after the children left, not %llu", now, most);
}

static void spawn_repeatedly(void)
{
    count_t before = exercise_parents(0);
    for (int round = 1; round <= scaled(3, 2); round++) {
        spawn_children(round % 2 * (job.size - 1), "none");
        expect_release(before);
        before = exercise_parents(round);
    }
}

static void accept_repeatedly(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    count_t before = exercise_parents(0);
    if (0 == job.rank) {
        MPI_Open_port(MPI_INFO_NULL, port);
    }
    spawn_children(0, port);
    for (int round = 1; round <= RECONNECTIONS; round++) {
        MPI_Comm children;
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, job.comm, &children);
        talk_and_disconnect(&children, true, round);
    }
    if (0 == job.rank) {
        MPI_Close_port(port);
    }
    expect_release(before);
    exercise_parents(1);
}

const test_t dynamic_tests[] = {
    {"dynamic.spawn", spawn_repeatedly, 0},
    {"dynamic.connect_accept", accept_repeatedly, 0},
    {0},
};
