/* What happens, and what it costs, while a rank makes no MPI call. */
#include "stalls.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The receiver makes no MPI call from its last receive until the sends have completed. */
void replies(void)
{
    int count = argument("count"), size = argument("size");
    if (1 == job.rank) {
        event_wait("posted", 0);
        for (int i = 0; i < count; i++) {
            receive_checked(0, 0, (size_t) size, i);
        }
        event_wait("completed", 0);
        return;
    }
    unsigned char *data = allocate((size_t) count, (size_t) size);
    MPI_Request *requests = allocate((size_t) count, sizeof(MPI_Request));
    for (int i = 0; i < count; i++) {
        unsigned char *message = data + (size_t) i * (size_t) size;
        payload_fill(message, (size_t) size, 0, i);
        (argument("synchronous") ? MPI_Issend : MPI_Isend)(message, size, MPI_BYTE, 1, 0, job.comm,
                                                           &requests[i]);
    }
    event_send("posted", 1);
    sleep_seconds(0.5); /* the replies pile up meanwhile */
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    event_send("completed", 1);
    free(requests);
    free(data);
}

static void offer(int count, int size)
{
    unsigned char *data = allocate(1, (size_t) size);
    MPI_Request *requests = allocate((size_t) count, sizeof(MPI_Request));
    payload_fill(data, (size_t) size, job.rank, 0);
    uint64_t (*rnr_waits)(void) = dlsym(RTLD_DEFAULT, "ibmodel_rnr_waits");
    REQUIRE(NULL != rnr_waits);
    event_wait("computing", 0);
    uint64_t before = rnr_waits();
    for (int i = 0; i < count; i++) {
        MPI_Isend(data, size, MPI_BYTE, 0, i % 30000, job.comm, &requests[i]);
    }
    double end = clock_seconds() + options.seconds;
    while (clock_seconds() < end) {
        make_progress();
        sleep_seconds(0.0001); /* the senders outnumber the cores */
    }
    printf("receiver-not-ready retries: %llu\n", (unsigned long long) (rnr_waits() - before));
    event_send("offered", 0);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    free(requests);
    free(data);
}

/* Every other rank sends `count` messages to rank 0, which computes for `seconds` more. */
void flood(void)
{
    int count = argument("count"), size = argument("size");
    exchange_with_all(0, 8, 0);
    if (0 != job.rank) {
        offer(count, size);
        return;
    }
    count_t before = process_status_bytes("VmRSS");
    for (int rank = 1; rank < job.size; rank++) {
        event_send("computing", rank);
    }
    for (int rank = 1; rank < job.size; rank++) {
        event_wait("offered", rank);
    }
    count_t after = process_status_bytes("VmRSS");
    count_t growth = after > before ? after - before : 0;
    EXPECT(growth < 100 * MIB, "grew by %llu MiB while it computed", growth / MIB);
    verdict_note("growth=%llu", growth);

    unsigned char *data = allocate(1, (size_t) size);
    int *received = allocate((size_t) job.size, sizeof(*received));
    for (int i = 0; i < count * (job.size - 1); i++) {
        MPI_Status status;
        /* Collectives have a context of their own, so the wildcards match only the flood. */
        MPI_Recv(data, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &status);
        check_received(data, (size_t) size, status.MPI_SOURCE, 0, &status);
        int number = received[status.MPI_SOURCE]++;
        EXPECT(number % 30000 == status.MPI_TAG, "message %d has tag %d", number, status.MPI_TAG);
    }
    free(received);
    free(data);
}

/* Adds the thread's count if it is the service thread. */
static bool add_wakeups(const char *status_path, count_t *sum)
{
    FILE *status = fopen(status_path, "r");
    REQUIRE(NULL != status);
    static const char field[] = "voluntary_ctxt_switches:";
    char line[256];
    bool ours = NULL != fgets(line, sizeof(line), status) && 0 == strcmp(line, "Name:\tbtl_ib\n");
    while (ours && NULL != fgets(line, sizeof(line), status)) {
        if (0 == strncmp(line, field, strlen(field))) {
            *sum += strtoull(line + strlen(field), NULL, 10);
        }
    }
    fclose(status);
    return ours;
}

static count_t service_wakeups(void)
{
    glob_t threads;
    REQUIRE(0 == glob("/proc/self/task/*/status", 0, NULL, &threads));
    count_t sum = 0;
    int found = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        found += add_wakeups(threads.gl_pathv[i], &sum);
    }
    globfree(&threads);
    EXPECT(found > 0, "no thread is named btl_ib");
    return sum;
}

/* After traffic of every kind, the thread has a second to finish what that left. */
void idle_wakeups(void)
{
    for (int i = 0; i < 200; i++) {
        exchange_with_all(0, random_size(0, i, MIB), i);
    }
    event_send("idle", 1 - job.rank);
    event_wait("idle", 1 - job.rank);
    sleep_seconds(1);
    count_t before = service_wakeups();
    sleep_seconds(options.seconds);
    count_t wakeups = service_wakeups() - before;
    EXPECT(0 == wakeups, "%llu wake-ups with nothing pending", wakeups);
    event_send("counted", 1 - job.rank);
    event_wait("counted", 1 - job.rank);
}

/* A rank that loses its core stops polling, so each slow exchange excuses a few wake-ups. */
void polling_wakeups(void)
{
    const int count = argument("count"), peer = 1 - job.rank;
    const size_t size = (size_t) argument("size");
    exchange_checked(peer, peer, 0, size, 0);
    count_t before = service_wakeups(), slow = 0;
    for (int i = 0; i < count; i++) {
        double start = clock_seconds();
        exchange_checked(peer, peer, 0, size, i);
        slow += clock_seconds() - start > 0.0005;
    }
    count_t wakeups = service_wakeups() - before;
    EXPECT(wakeups <= (count_t) count / 100 + 4 * slow,
           "%llu wake-ups in %d exchanges, of which %llu were slow", wakeups, count, slow);
    verdict_note("wakeups=%llu slow=%llu", wakeups, slow);
}

/* Pauses of every length up to 30 ms, so that the rank and the service thread take over from each
 * other at any point. */
void alternate(void)
{
    enum {
        BURST = 40
    };
    message_t messages[2 * BURST];
    const int to = job_layout.next, from = job_layout.previous;
    for (int round = 0; round < argument("count"); round++) {
        for (int i = 0; i < BURST; i++) {
            int id = round * BURST + i;
            messages[i] = message_send(to, 0, random_size(job.rank, id, 64 * KIB), id);
            messages[BURST + i] = message_receive(from, 0, random_size(from, id, 64 * KIB), id);
        }
        sleep_seconds(1e-6 * (double) (random_value(job.rank, 2 * round) % 30000));
        messages_finish(messages, 2 * BURST);
        sleep_seconds(1e-6 * (double) random_size(job.rank, 2 * round + 1, 30000));
    }
}
