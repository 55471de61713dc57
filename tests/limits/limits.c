/* Programs that ask for more registrations, queue pairs, locked memory or buffers than there are.
 */
#include "../stalls/scenario.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define TAGS 30000

/* `count` sends to each other rank, each from a buffer of its own, before any receive. */
static void all_pairs(void)
{
    size_t size = (size_t) argument("size");
    int each = argument("count"), total = each * (job.size - 1);
    message_t *messages = allocate(2 * (size_t) total, sizeof(*messages));
    for (int i = 0; i < total; i++) {
        messages[i] = message_send((job.rank + 1 + i / each) % job.size, 0, size, i % each);
    }
    for (int i = 0; i < total; i++) {
        messages[total + i]
            = message_receive((job.rank + 1 + i / each) % job.size, 0, size, i % each);
    }
    messages_finish(messages, 2 * total);
    free(messages);
}

/* Rank 0 sends one buffer to ranks that it has not contacted yet. */
static void fan_out(void)
{
    size_t size = (size_t) argument("kib") * KIB;
    if (0 != job.rank) {
        receive_checked(0, 0, size, 0);
        return;
    }
    unsigned char *data = allocate(1, size);
    MPI_Request *requests = allocate((size_t) job.size, sizeof(MPI_Request));
    payload_fill(data, size, 0, 0);
    for (int rank = 1; rank < job.size; rank++) {
        MPI_Isend(data, (int) size, MPI_BYTE, rank, 0, job.comm, &requests[rank - 1]);
    }
    MPI_Waitall(job.size - 1, requests, MPI_STATUSES_IGNORE);
    free(requests);
    free(data);
}

/* Rank 0's send to rank 1 is received only after it has met every other rank, so waiting for that
 * transfer to release its memory is no cure. With incoming=1 the others connect to rank 0. */
static void held_send(void)
{
    size_t size = (size_t) argument("kib") * KIB;
    if (0 == job.rank) {
        exchange_checked(1, 1, 1, 8, 1);
        message_t held = message_send(1, 0, size, 0);
        for (int rank = 2; rank < job.size; rank++) {
            event_send("pinned", rank);
            if (argument("incoming")) {
                receive_checked(rank, 1, 2000, 1);
            }
            exchange_checked(rank, rank, 2, 2000, 2);
        }
        event_send("met", 1);
        message_finish(&held);
        for (int rank = 2; rank < job.size; rank++) {
            event_send("done", rank);
        }
    } else if (1 == job.rank) {
        exchange_checked(0, 0, 1, 8, 1);
        event_wait("met", 0);
        receive_checked(0, 0, size, 0);
    } else {
        event_wait("pinned", 0);
        if (argument("incoming")) {
            send_checked(0, 1, 2000, 1);
        }
        receive_checked(0, 2, 2000, 2);
        send_checked(0, 2, 2000, 2);
        event_wait("done", 0);
    }
}

static void out_of_cpu_time(int signal_number)
{
    static const char text[] = "FAIL backlog: out of CPU time\n";
    ssize_t written = write(STDERR_FILENO, text, sizeof(text) - 1);
    (void) written, (void) signal_number;
    _exit(EXIT_FAILURE);
}

static void limit_cpu_time(int seconds)
{
    signal(SIGPROF, out_of_cpu_time);
    REQUIRE(0 == setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = seconds}, NULL));
}

/* Sends share buffers only beyond this much memory. */
static int backlog_buffers(int count, int size)
{
    int most = (int) (128 * MIB) / size;
    return count < most ? count : most;
}

/* Returns the CPU time. A scattered message is four blocks with gaps between them. */
static clock_t send_backlog(int count, int size)
{
    int buffers = backlog_buffers(count, size);
    int stride = argument("scattered") ? size / 2 : size / 4;
    size_t extent = 4 * (size_t) stride;
    MPI_Datatype type;
    MPI_Type_vector(4, size / 4, stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    unsigned char *data = allocate((size_t) buffers, extent), *packed = allocate(1, (size_t) size);
    for (int i = 0; i < buffers; i++) {
        payload_fill(packed, (size_t) size, 0, i);
        MPI_Unpack(packed, size, &(int){0}, data + (size_t) i * extent, 1, type, job.comm);
    }
    MPI_Request *requests = allocate((size_t) count, sizeof(MPI_Request));

    clock_t start = clock();
    limit_cpu_time(argument("cpu_limit"));
    for (int i = 0; i < count; i++) {
        MPI_Isend(data + (size_t) (i % buffers) * extent, 1, type, 1, i % TAGS, job.comm,
                  &requests[i]);
    }
    event_send("posted", 1);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    clock_t used = clock() - start;

    MPI_Type_free(&type);
    free(requests);
    free(packed);
    free(data);
    return used;
}

static clock_t receive_backlog(int count, int size)
{
    int buffers = backlog_buffers(count, size);
    unsigned char *data = allocate(1, (size_t) size);
    event_wait("posted", 0);
    clock_t start = clock();
    for (int i = 0; i < count; i++) {
        MPI_Status status;
        MPI_Recv(data, size, MPI_BYTE, 0, MPI_ANY_TAG, job.comm, &status);
        EXPECT(i % TAGS == status.MPI_TAG, "message %d has tag %d", i, status.MPI_TAG);
        check_received(data, (size_t) size, 0, i % buffers, &status);
    }
    free(data);
    return clock() - start;
}

/* Rank 0 starts `count` sends before rank 1 receives the first. The note is both ranks' CPU time.
 */
static void backlog(void)
{
    int count = argument("count"), size = argument("size");
    clock_t used = 0 == job.rank ? send_backlog(count, size) : receive_backlog(count, size);
    limit_cpu_time(0);
    verdict_note("cpu_seconds=%.6f", (double) sum_over_ranks((count_t) used) / CLOCKS_PER_SEC);
}

static const test_t tests[] = {
    {"all_pairs", all_pairs, TEST_FIRST},
    {"fan_out", fan_out, TEST_FIRST},
    {"held_send", held_send, TEST_FIRST},
    {"backlog", backlog, 0},
    {NULL, NULL, 0},
};

int main(int argc, char **argv)
{
    return scenario_main(argc, argv, tests);
}
