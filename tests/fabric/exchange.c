/* usage: exchange OPERATION:BYTES...
 * Every rank moves one checked message of each kind to or from every other rank. OPERATION is send,
 * strided (a send that cannot go by RDMA), put or get.
 * With busy:COUNT, rank 0 has a few small exchanges with each other rank, COUNT with the last, and
 * a few with each again. With sleep:SECONDS, every rank does that.
 * With tickets:COUNT, every rank draws so many numbers from each by fetch-and-add.
 * With paced:COUNT, all exchange 256 KiB so often, 50 ms apart. With paced_puts:COUNT, they put as
 * much into a window that lasts throughout. With paced_one_way:COUNT, only rank 1 sends, to rank 0.
 * With overwrite:BYTES, rank 1 puts twice to the same place of rank 0, with a flush between.
 * These two need two ranks on one machine. With flood_stopped:MS, rank 0 is stopped for so long
 * while rank 1 sends to it. With lock_sleeper:0, rank 1 locks a window of rank 0, which is outside
 * MPI until that is done.
 * With greet_stopped:SECONDS, on one machine, rank 0 sends to each rank in turn while the last is
 * stopped for so long, and says whether that send waited for it. */
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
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

static void draw_tickets(int count)
{
    long *next, drawn, last = -1;
    MPI_Win window;
    MPI_Win_allocate(sizeof(*next), 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *) &next, &window);
    *next = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < ranks * count; ++i) {
        MPI_Win_lock(MPI_LOCK_SHARED, i / count, 0, window);
        MPI_Fetch_and_op(&(long){1}, &drawn, MPI_LONG, i / count, 0, MPI_SUM, window);
        MPI_Win_unlock(i / count, window);
        require(0 == i % count || drawn > last, "a ticket was drawn twice");
        last = drawn;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    require((long) ranks * count == *next, "a ticket was lost");
    MPI_Win_free(&window);
}

enum {
    PACED_SIZE = 256 << 10,
    PACE_US = 50000
};

static void exchange_paced(int count)
{
    for (int i = 0; i < count; ++i) {
        exchange("send", PACED_SIZE);
        usleep(PACE_US);
    }
}

static void send_paced(int count)
{
    static unsigned char out[PACED_SIZE], in[PACED_SIZE];
    for (int i = 0; i < count && rank < 2; ++i) {
        memset(out, i + 1, sizeof(out));
        if (1 == rank) {
            MPI_Send(out, sizeof(out), MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, sizeof(in), MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(0 == memcmp(in, out, sizeof(in)), "a byte arrived wrong");
        }
        usleep(PACE_US);
    }
}

static void put_paced(int count)
{
    static unsigned char out[PACED_SIZE], in[PACED_SIZE];
    MPI_Win window;
    MPI_Win_create(in, sizeof(in), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int i = 0; i < count; ++i) {
        memset(out, i + 1, sizeof(out));
        MPI_Win_fence(0, window);
        MPI_Put(out, sizeof(out), MPI_BYTE, (rank + 1) % ranks, 0, sizeof(out), MPI_BYTE, window);
        MPI_Win_fence(0, window);
        require(0 == memcmp(in, out, sizeof(in)), "a put arrived wrong");
        usleep(PACE_US);
    }
    MPI_Win_free(&window);
}

static void overwrite(int size)
{
    char *data = calloc(size, 1);
    require(NULL != data, "out of memory");
    MPI_Win window;
    MPI_Win_create(data, 0 == rank ? size : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    for (int value = 1; 1 == rank && value <= 2; ++value) {
        memset(data, value, size);
        MPI_Put(data, size, MPI_BYTE, 0, 0, size, MPI_BYTE, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int i = 0; 0 == rank && i < size; ++i) {
        require(2 == data[i], "the second put is not in place");
    }
    free(data);
}

static pid_t pid_of_first(void)
{
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return pid;
}

static bool is_stopped(pid_t pid)
{
    char path[64], line[256] = "";
    (void) snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    require(NULL != file && NULL != fgets(line, sizeof(line), file), "the receiver is gone");
    (void) fclose(file);
    return NULL != strstr(line, ") T ");
}

static void flood_stopped(int ms)
{
    enum {
        COUNT = 200,
        SIZE = 8000
    };
    static char data[SIZE];
    pid_t receiver = pid_of_first();
    if (0 == rank) {
        for (int i = 0; i < COUNT; ++i) {
            MPI_Recv(data, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        return;
    }
    usleep(100000); /* by then the receiver's thread holds none of the model's locks */
    require(0 == kill(receiver, SIGSTOP), "cannot stop the receiver");
    while (!is_stopped(receiver)) {
        usleep(1000);
    }
    MPI_Request requests[COUNT];
    double start = MPI_Wtime();
    for (int i = 0; i < COUNT; ++i) {
        MPI_Isend(data, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    for (int done = 0; !done && MPI_Wtime() < start + ms / 1e3;) {
        MPI_Testall(COUNT, requests, &done, MPI_STATUSES_IGNORE);
    }
    require(0 == kill(receiver, SIGCONT), "cannot resume the receiver");
    printf("stopped for %.0f ms\n", (MPI_Wtime() - start) * 1e3);
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
}

static double machine_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

static void greet_stopped(int seconds)
{
    double resumed = machine_time() + seconds;
    if (ranks - 1 == rank) {
        timer_t timer;
        struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
        const struct itimerspec once = {.it_value.tv_sec = seconds};
        require(0 == timer_create(CLOCK_MONOTONIC, &wake, &timer)
                    && 0 == timer_settime(timer, 0, &once, NULL) && 0 == raise(SIGSTOP),
                "cannot stop for a while");
    }
    if (0 != rank) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&resumed, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        return;
    }
    double started = 0;
    for (int peer = 1; peer < ranks; ++peer) {
        MPI_Request request;
        MPI_Isend(NULL, 0, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        started = machine_time();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Recv(&resumed, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    printf("the last send started %s its peer went on\n", started < resumed ? "before" : "after");
}

static void lock_sleeper(void)
{
    static volatile int flag;
    MPI_Win window;
    MPI_Win_create((void *) &flag, sizeof(flag), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (1 == rank) {
        usleep(200000); /* by then the target's thread has no timer left to wake it */
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(&(int){1}, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    for (int naps = 0; 0 == rank && 0 == flag; ++naps) {
        require(naps < 3000, "the put has not arrived");
        usleep(1000);
    }
    MPI_Win_free(&window);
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
        } else if (0 == strcmp(argv[i], "tickets")) {
            draw_tickets(amount);
        } else if (0 == strcmp(argv[i], "paced")) {
            exchange_paced(amount);
        } else if (0 == strcmp(argv[i], "paced_one_way")) {
            send_paced(amount);
        } else if (0 == strcmp(argv[i], "paced_puts")) {
            put_paced(amount);
        } else if (0 == strcmp(argv[i], "overwrite")) {
            overwrite(amount);
        } else if (0 == strcmp(argv[i], "flood_stopped")) {
            flood_stopped(amount);
        } else if (0 == strcmp(argv[i], "greet_stopped")) {
            greet_stopped(amount);
        } else if (0 == strcmp(argv[i], "lock_sleeper")) {
            lock_sleeper();
        } else {
            exchange(argv[i], amount);
        }
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
