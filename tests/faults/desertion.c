/* Two ranks talk, and then rank 1 deserts rank 0 in the way that the argument names.
 *   none        it only waits for rank 0 to connect
 *   silent      it never sends, and so never connects
 *   killed      it dies while rank 0 waits for a message
 *   finalized   it finalizes, and rank 0 then sends to it
 *   child       rank 0's child, which has disconnected, ends without MPI_Finalize; with a
 *               second argument it does not disconnect, and rank 0 sends it one more message
 *   chatter     of three ranks, 0 talks with 1 for as long as it waits for an answer from 2
 *   port        it stays: both do an atomic before and after a talk long enough to lose a port in
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void talk(MPI_Comm comm, int peer)
{
    int out = 1;
    int in = 0;
    MPI_Sendrecv(&out, 1, MPI_INT, peer, 0, &in, 1, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE);
    if (out != in) {
        MPI_Abort(comm, 3);
    }
}

static void progress(void)
{
    int arrived;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    usleep(100);
}

static void progress_until_file(const char *name)
{
    while (0 != access(name, F_OK)) {
        progress();
    }
}

static int leave_file(const char *name)
{
    FILE *file = fopen(name, "w");
    return NULL == file || 0 != fclose(file);
}

static void outlive_child(char **argv)
{
    MPI_Comm family;
    MPI_Comm_get_parent(&family);
    int is_child = MPI_COMM_NULL != family;
    if (!is_child) {
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &family,
                       MPI_ERRCODES_IGNORE);
    }
    int other = getpid();
    MPI_Sendrecv_replace(&other, 1, MPI_INT, 0, 0, 0, 0, family, MPI_STATUS_IGNORE);
    if (NULL == argv[2]) {
        MPI_Comm_disconnect(&family);
    } else if (!is_child) {
        /* Until the child is gone, its service thread would acknowledge the message. */
        while (0 == kill(other, 0)) {
            progress();
        }
        MPI_Send(&is_child, 1, MPI_INT, 0, 0, family);
    }
    if (is_child) {
        _exit(0);
    }
    progress_until_file("go-on");
}

static void count_around_talk(int rank)
{
    long *counter;
    MPI_Win window;
    MPI_Win_allocate(sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &window);
    *counter = 0;
    for (long round = 0; round < 2; ++round) {
        for (int i = 0; i < 1 + 1000 * round; ++i) {
            talk(MPI_COMM_WORLD, 1 - rank);
        }
        long one = 1;
        long before = -1;
        MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_LONG, 1 - rank, 0, MPI_SUM, window);
        MPI_Win_unlock(1 - rank, window);
        if (round != before) {
            MPI_Abort(MPI_COMM_WORLD, 3);
        }
    }
    MPI_Win_free(&window);
}

static void chatter(int rank)
{
    int word = 0;
    int answered = 0;
    if (2 == rank) {
        MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    while (1 == rank && !answered) {
        MPI_Recv(&answered, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    for (int round = 0; 0 == rank && !answered; ++round) {
        if (1 == round) {
            MPI_Send(&word, 1, MPI_INT, 2, 0, MPI_COMM_WORLD);
        }
        MPI_Iprobe(2, 0, MPI_COMM_WORLD, &answered, MPI_STATUS_IGNORE);
        MPI_Sendrecv(&answered, 1, MPI_INT, 1, 0, &word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
    if (0 == rank) {
        MPI_Recv(&word, 1, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    int rank;
    int word = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (0 == strcmp(argv[1], "child")) {
        outlive_child(argv);
        return MPI_Finalize();
    }
    if (0 == strcmp(argv[1], "chatter")) {
        chatter(rank);
        return MPI_Finalize();
    }
    if (0 == strcmp(argv[1], "port")) {
        count_around_talk(rank);
        return MPI_Finalize();
    }
    if (1 == rank && 0 == strcmp(argv[1], "silent")) {
        progress_until_file("go-on");
    }
    if (1 == rank && 0 == strcmp(argv[1], "none")) {
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    talk(MPI_COMM_WORLD, 1 - rank);
    if (0 == strcmp(argv[1], "killed")) {
        if (1 == rank) {
            sleep(1); /* so that rank 0 has nothing in flight that could fail */
            (void) raise(SIGKILL);
        }
        MPI_Recv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (0 == rank && 0 == strcmp(argv[1], "finalized")) {
        progress_until_file("finalized");
        for (;;) {
            MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
    return leave_file("finalized");
}
