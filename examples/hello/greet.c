/* An MPI program for trying a BTL. Each rank sends the next one messages of up to 4 MiB, from
 * contiguous and from scattered memory, and checks those it receives. */
#include <mpi.h>
#include <stdio.h>

enum {
    MOST = 1 << 20
};

static int sent[2 * MOST], received[MOST];

/* Returns the number of wrong values. */
static int exchange(int rank, int ranks, int count, int stride)
{
    int next = (rank + 1) % ranks;
    int previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < count; ++i) {
        sent[i * stride] = rank + count + i;
        received[i] = -1;
    }
    MPI_Datatype layout;
    MPI_Type_vector(count, 1, stride, MPI_INT, &layout);
    MPI_Type_commit(&layout);
    MPI_Sendrecv(sent, 1, layout, next, 0, received, count, MPI_INT, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Type_free(&layout);

    int wrong = 0;
    for (int i = 0; i < count; ++i) {
        wrong += received[i] != previous + count + i;
    }
    return wrong;
}

int main(int argc, char **argv)
{
    int rank, ranks, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int count = 0; count <= MOST; count = count > 0 ? 2 * count : 1) {
        wrong += exchange(rank, ranks, count, 1);
        wrong += exchange(rank, ranks, count, 2);
    }
    printf("hello from rank %d: %d wrong values\n", rank, wrong);
    MPI_Finalize();
    return 0 != wrong;
}
