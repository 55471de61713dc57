/* usage: exchange OPERATION:BYTES...
 * Every rank moves one checked message of each kind to or from every other rank. OPERATION is send,
 * strided (a send that cannot go by RDMA), put or get.
 * With busy:COUNT, rank 0 has a few small exchanges with each other rank, COUNT with the last, and
 * a few with each again. With sleep:SECONDS, every rank does that. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, ranks;

static void require(bool holds, const char *what)
{
    if (!holds) {
        (void) fprintf(stderr, "exchange: rank %d: %s\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        abort();
    }
}

static unsigned char byte_of(int sender, int index)
{
    return (unsigned char) ((unsigned) (index + sender * 1000003) * 2654435761U >> 24);
}

static void send_spaced(const unsigned char *out, unsigned char *in, int size, int stride, int to,
                        int from)
{
    MPI_Datatype spaced;
    MPI_Type_vector(size / stride, 1, stride, MPI_BYTE, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Sendrecv(out, 1, spaced, to, 0, in, 1, spaced, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&spaced);
}

static void move_one_sided(bool put, unsigned char *out, unsigned char *in, int size, int to,
                           int from)
{
    MPI_Win window;
    MPI_Win_create(put ? in : out, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    if (put) {
        MPI_Put(out, size, MPI_BYTE, to, 0, size, MPI_BYTE, window);
    } else {
        MPI_Get(in, size, MPI_BYTE, from, 0, size, MPI_BYTE, window);
    }
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

static void exchange(const char *operation, int size)
{
    unsigned char *out = malloc(size);
    unsigned char *in = malloc(size);
    require(NULL != out && NULL != in, "out of memory");
    for (int i = 0; i < size; ++i) {
        out[i] = byte_of(rank, i);
    }
    int stride = 0 == strcmp(operation, "strided") ? 2 : 1;
    bool put = 0 == strcmp(operation, "put");
    for (int step = 1; step < ranks; ++step) {
        int to = (rank + step) % ranks;
        int from = (rank + ranks - step) % ranks;
        memset(in, 0, size);
        if (put || 0 == strcmp(operation, "get")) {
            move_one_sided(put, out, in, size, to, from);
        } else {
            require(stride > 1 || 0 == strcmp(operation, "send"), "no such operation");
            send_spaced(out, in, size, stride, to, from);
        }
        for (int i = 0; i + stride <= size; i += stride) {
            require(byte_of(from, i) == in[i], "a byte arrived wrong");
        }
    }
    free(in);
    free(out);
}

static void converse(int other, int count)
{
    int peer = 0 == rank ? other : 0;
    for (int i = 0; i < count && (0 == rank || other == rank); ++i) {
        int heard = -1;
        MPI_Sendrecv(&i, 1, MPI_INT, peer, 0, &heard, 1, MPI_INT, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        require(i == heard, "a small message arrived wrong");
    }
}

static void converse_with_each(void)
{
    for (int other = 1; other < ranks; ++other) {
        converse(other, 100);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < argc; ++i) {
        char *colon = strchr(argv[i], ':');
        require(NULL != colon, "an argument is not OPERATION:BYTES");
        *colon = '\0';
        int amount = (int) strtol(colon + 1, NULL, 10);
        if (0 == strcmp(argv[i], "busy")) {
            converse_with_each();
            converse(ranks - 1, amount);
            converse_with_each();
        } else if (0 == strcmp(argv[i], "sleep")) {
            sleep(amount);
        } else {
            exchange(argv[i], amount);
        }
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
