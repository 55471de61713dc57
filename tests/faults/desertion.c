/* Two ranks talk, and then rank 1 deserts rank 0 in the way that the argument names.
 *   none        it only waits for rank 0 to dial
 *   silent      it never sends, and so never dials
 *   killed      it dies while rank 0 waits for a message
 *   finalized   it finalizes, and rank 0 then sends to it
 *   child       rank 0's child, which has disconnected, ends without MPI_Finalize */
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

static void progress_until_file(const char *name)
{
    while (0 != access(name, F_OK)) {
        int arrived;
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        usleep(100);
    }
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
    talk(family, 0);
    MPI_Comm_disconnect(&family);
    if (is_child) {
        _exit(EXIT_SUCCESS);
    }
    progress_until_file("go-on");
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
    FILE *sign = fopen("finalized", "w");
    return NULL == sign || 0 != fclose(sign);
}
