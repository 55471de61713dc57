/* usage: mpirun --with-ft ulfm ... dead_rank VARIANT seconds=N
 * The last rank dies. VARIANT says what the others have in progress with it: idle, queued,
 * large_send, large_receive or stranger. They must get an error, carry on among themselves for
 * `seconds`, and finalize. With the variant window, a get from the dead rank must not succeed. */
#include "scenario.h"

#include "btl_ib/btl_ib_core.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if OMPI_MAJOR_VERSION >= 5
#    include <mpi-ext.h>

#    define QUEUED 2000
#    define LARGE  (4 << 20)

static const char *variant;
static const mca_btl_ib_core_t *core;
static int victim;
static unsigned char data[LARGE];
static MPI_Request requests[QUEUED];

static bool is(const char *name)
{
    return 0 == strcmp(variant, name);
}

static void exchange_ranks(void)
{
    for (int step = 1; step < job.size; step++) {
        int out = job.rank, in, from = (job.rank + job.size - step) % job.size;
        MPI_Sendrecv(&out, 1, MPI_INT, (job.rank + step) % job.size, 0, &in, 1, MPI_INT, from, 0,
                     job.comm, MPI_STATUS_IGNORE);
        EXPECT(from == in, "rank %d sent %d", from, in);
    }
}

static void on_loss(mca_btl_ib_watcher_t *watcher, mca_btl_ib_endpoint_t *peer)
{
    (void) watcher;
    printf("rank %d hears that rank %u is lost\n", job.rank, core->endpoint_name(peer).vpid);
}

/* As another component would. */
static void watch_peers(void)
{
    static mca_btl_ib_watcher_t watcher = {.on_loss = on_loss};
    __typeof__(mca_btl_ib_core_get) *get = dlsym(RTLD_DEFAULT, "mca_btl_ib_core_get");
    REQUIRE(NULL != get && NULL != (core = get(BTL_IB_CORE_VERSION)));
    mca_btl_ib_lock(core);
    core->watch_peers(&watcher);
    mca_btl_ib_unlock(core);
}

static void die(void)
{
    for (int rank = 0; rank < victim; rank++) {
        if (is("large_receive")) {
            MPI_Isend(data, LARGE, MPI_BYTE, rank, 1, job.comm, &requests[rank]);
        }
        event_send("ready", rank);
    }
    for (int rank = 0; rank < victim; rank++) {
        event_wait("started", rank);
    }
    raise(SIGKILL);
}

/* Returns the number of requests. A large receive is matched only after the sender's death. */
static int start_transfers(void)
{
    int count = is("queued") ? QUEUED : is("large_send") ? 1 : 0;
    event_wait("ready", victim);
    for (int i = 0; i < count; i++) {
        MPI_Isend(data, is("queued") ? 2000 : LARGE, MPI_BYTE, victim, 1, job.comm, &requests[i]);
    }
    if (is("large_receive")) {
        progress_seconds(0.1);
    }
    event_send("started", victim);
    sleep_seconds(0.2); /* the rank dies, and ob1 has not heard of it yet */
    if (is("large_receive")) {
        MPI_Irecv(data, LARGE, MPI_BYTE, victim, 1, job.comm, &requests[count++]);
    }
    return count;
}

static void expect_process_failure(int error)
{
    int class;
    MPI_Error_class(error, &class);
    EXPECT(MPIX_ERR_PROC_FAILED == class, "error class %d from a dead rank", class);
}

static void carry_on(void)
{
    MPI_Comm rest;
    REQUIRE(MPI_SUCCESS == MPIX_Comm_shrink(job.comm, &rest));
    double end = clock_seconds() + argument("seconds");
    for (int late = 0; 0 == late; sleep_seconds(0.02)) {
        int sums[] = {1, clock_seconds() > end};
        REQUIRE(MPI_SUCCESS == MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, rest));
        EXPECT(victim == sums[0], "%d survivors, not %d", sums[0], victim);
        late = sums[1];
    }
    payload_fill(data, LARGE, job.rank, 0);
    REQUIRE(MPI_SUCCESS == MPI_Bcast(data, LARGE, MPI_BYTE, 0, rest));
    payload_check(data, LARGE, 0, 0);
    MPI_Comm_free(&rest);
}

static void get_from_dead_rank(void)
{
    MPI_Win win;
    int word;
    MPI_Win_create(data, LARGE, 1, MPI_INFO_NULL, job.comm, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Get(&word, 1, MPI_INT, victim, 0, 1, MPI_INT, win);
    MPI_Win_flush(victim, win);
    if (victim == job.rank) {
        die();
    }
    (void) start_transfers();
    MPI_Get(&word, 1, MPI_INT, victim, 0, 1, MPI_INT, win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    int error = MPI_Win_flush(victim, win);
    if (MPI_SUCCESS == error) {
        puts("the get has succeeded");
        exit(EXIT_FAILURE);
    }
    expect_process_failure(error);
    (void) MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void exchange_with_dead_rank(void)
{
    if (victim == job.rank) {
        die();
    }
    int count = start_transfers();
    for (int i = 0; i < count; i++) {
        /* A small send may complete, and so may a receive from a rank that is slow to die. */
        int error = MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        if (MPI_SUCCESS != error || is("large_send")) {
            expect_process_failure(error);
        }
    }
    int word = 0;
    (void) MPI_Send(&word, 1, MPI_INT, victim, 2, job.comm);
    expect_process_failure(MPI_Recv(&word, 1, MPI_INT, victim, 2, job.comm, MPI_STATUS_IGNORE));
    carry_on();
}

int main(int argc, char **argv)
{
    variant = scenario_parse(argc, argv);
    MPI_Init(NULL, NULL);
    job.comm = MPI_COMM_WORLD;
    MPI_Comm_rank(job.comm, &job.rank);
    MPI_Comm_size(job.comm, &job.size);
    MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_RETURN);
    victim = job.size - 1;
    watch_peers();
    if (!is("stranger")) {
        exchange_ranks();
    }
    (is("window") ? get_from_dead_rank : exchange_with_dead_rank)();
    MPI_Finalize();
    printf("rank %d has finalized with %d failures\n", job.rank, verdict_failures());
    return EXIT_SUCCESS;
}
#else
int main(void)
{
    fputs("dead_rank: needs Open MPI 5 or later\n", stderr);
    return EXIT_FAILURE;
}
#endif
