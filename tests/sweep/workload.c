/* Two ranks make the component allocate each kind of thing that it has, and check all data. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    BURST = 100,
    LARGE = 1 << 17 /* in longs */
};

static int rank, peer;
static long outgoing[LARGE], incoming[LARGE];

static void check(long found, long expected)
{
    if (found != expected) {
        (void) fprintf(stderr, "workload: wrong data: %ld for %ld\n", found, expected);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

static void check_incoming(int count)
{
    for (int i = 0; i < count; ++i) {
        check(incoming[i], 2L * i + peer);
        incoming[i] = -1;
    }
}

static void exchange(int messages, int count)
{
    MPI_Request requests[2 * BURST];
    for (int i = 0; i < messages; ++i) {
        MPI_Irecv(incoming + i * count, count, MPI_LONG, peer, 0, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(outgoing + i * count, count, MPI_LONG, peer, 0, MPI_COMM_WORLD,
                  &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * messages, requests, MPI_STATUSES_IGNORE);
    check_incoming(messages * count);
}

/* Rank 0 speaks first, so each rank has one role in the handshake. */
static void ping_pong(void)
{
    for (long i = 0; i < 2 * BURST; ++i) {
        long number = i;
        if (i % 2 == rank) {
            MPI_Send(&number, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&number, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(number, i);
        }
    }
}

static void one_sided(void)
{
    MPI_Win window;
    /* The mpirun of 4.1 now and then crashes as it relays the default handler's message. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int rc = MPI_Win_create(incoming, sizeof(incoming), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD,
                            &window);
    if (MPI_SUCCESS != rc) {
        (void) fprintf(stderr, "workload: rank %d has no window\n", rank);
        _exit(1);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
    MPI_Put(outgoing, LARGE, MPI_LONG, peer, 0, LARGE, MPI_LONG, window);
    MPI_Win_flush(peer, window);
    long nothing = 0;
    long found;
    MPI_Fetch_and_op(&nothing, &found, MPI_LONG, peer, 5, MPI_SUM, window);
    MPI_Win_unlock(peer, window);
    check(found, outgoing[5]);
    MPI_Win_free(&window);
    check_incoming(LARGE);
}

static bool ib_has_sent(void)
{
    int index;
    int count;
    unsigned long long bytes = 0;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    MPI_T_pvar_session_create(&session);
    if (MPI_SUCCESS == MPI_T_pvar_get_index("btl_ib_send_bytes", MPI_T_PVAR_CLASS_COUNTER, &index)
        && MPI_SUCCESS == MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count)) {
        exchange(1, 1);
        MPI_T_pvar_read(session, handle, &bytes);
    } else {
        exchange(1, 1);
    }
    MPI_T_pvar_session_free(&session);
    return bytes > 0;
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init(&argc, &argv);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = 1 - rank;
    for (int i = 0; i < LARGE; ++i) {
        outgoing[i] = 2L * i + rank;
    }
    ping_pong();
    exchange(BURST, 1);
    exchange(BURST, 512);
    exchange(1, LARGE);
    /* Without ib there may be no one-sided component. */
    bool over_ib = ib_has_sent();
    if (over_ib || (argc > 1 && 0 == strcmp(argv[1], "--always-one-sided"))) {
        one_sided();
    }
    MPI_T_finalize();
    MPI_Finalize();
    printf("workload: rank %d finished %s ib\n", rank, over_ib ? "over" : "without");
    return 0;
}
