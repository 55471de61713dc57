/* Usage: service_thread SECONDS
 * What the service thread gives and costs, for bench/service. Each measure takes that long, and
 * prints "result NAME VALUE". The two ranks must share a clock, as they do on the model device. */
#include "btl_ib/btl_ib_core.h"

#include <dlfcn.h>
#include <glob.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REQUIRE(condition) require(condition, #condition)

enum {
    TAG_REQUEST = BTL_IB_FIRST_FREE_TAG,
    TAG_REPLY,
    TAG_FILLER,
    MOST_SAMPLES = 100000,
    WINDOW = 64,
    FILLER_BYTES = 32 << 20, /* more than a rank that computes will take */
};

static const mca_btl_ib_core_t *core;
static mca_btl_ib_endpoint_t *peer;
static int rank;
static double seconds;
static pthread_t main_thread;

static double delays[MOST_SAMPLES];
static atomic_int samples;
static atomic_bool finished;
static atomic_size_t filler_received;

static void require(bool holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "service_thread: rank %d needed %s\n", rank, condition);
        MPI_Abort(MPI_COMM_WORLD, 1);
        abort();
    }
}

static double read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double) time.tv_sec + 1e-9 * (double) time.tv_nsec;
}

static double now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static void compute(double duration)
{
    for (double end = now() + duration; now() < end;) {
    }
}

static void poll_for(double duration)
{
    for (double end = now() + duration; now() < end;) {
        core->progress();
    }
}

/* The number after `label` in one of the service thread's files under /proc. */
static double service_figure(const char *file, const char *label)
{
    glob_t threads;
    char line[256] = "", path[256];
    size_t i = 0;
    REQUIRE(0 == glob("/proc/self/task/*", 0, NULL, &threads));
    for (; 0 != strcmp(line, "btl_ib\n"); i++) {
        REQUIRE(i < threads.gl_pathc);
        snprintf(path, sizeof(path), "%s/comm", threads.gl_pathv[i]);
        FILE *comm = fopen(path, "r");
        REQUIRE(NULL != comm && NULL != fgets(line, sizeof(line), comm));
        fclose(comm);
    }
    snprintf(path, sizeof(path), "%s/%s", threads.gl_pathv[i - 1], file);
    globfree(&threads);
    FILE *figures = fopen(path, "r");
    do {
        REQUIRE(NULL != figures && NULL != fgets(line, sizeof(line), figures));
    } while (0 != strncmp(line, label, strlen(label)));
    fclose(figures);
    return strtod(line + strlen(label), NULL);
}

static double wakeups(void)
{
    return service_figure("status", "voluntary_ctxt_switches:");
}

/* Prints the larger of the two ranks' values. */
static void result(const char *name, double value)
{
    double largest;
    MPI_Allreduce(&value, &largest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (0 == rank) {
        printf("result %s %.6f\n", name, largest);
    }
}

/* Under the lock. */
static void send_bytes(uint8_t tag, const void *bytes, size_t size)
{
    mca_btl_ib_message_t *message = core->message_alloc(peer, size);
    REQUIRE(NULL != message);
    memcpy(message->data, bytes, size);
    (void) core->send(peer, message, tag, 0);
}

/* A request holds the time at which it was sent. An empty one ends the measure. */
static void on_request(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) from, (void) tag;
    if (0 == size) {
        finished = true;
        return;
    }
    delays[samples++] = now() - *(double *) message;
    REQUIRE(!pthread_equal(main_thread, pthread_self()));
    send_bytes(TAG_REPLY, message, 0);
}

static void on_reply(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) from, (void) tag, (void) message, (void) size;
    ++samples;
}

static void on_filler(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) from, (void) tag, (void) message;
    filler_received += size;
}

static void request(size_t size)
{
    double sent = now();
    mca_btl_ib_lock(core);
    send_bytes(TAG_REQUEST, &sent, size);
    core->solicit(peer);
    mca_btl_ib_unlock(core);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *) a > *(const double *) b)
           - (*(const double *) a < *(const double *) b);
}

/* Rank 0 polls, and rank 1 computes. The pauses vary, so as not to keep step with any timer. */
static void measure_delay(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == rank) {
        poll_for(0.1);
        double end = now() + seconds;
        for (int sent = 0; 0 == sent || (now() < end && sent < MOST_SAMPLES);
             poll_for(1e-6 * (++sent * 7919 % 5000))) {
            request(sizeof(double));
            while (samples == sent) {
                core->progress();
            }
        }
        request(0);
    } else {
        while (!finished) {
        }
        qsort(delays, samples, sizeof(*delays), compare);
    }
    result("samples", samples);
    result("delay_median", 1e3 * delays[samples / 2]);
    result("delay_p99", 1e3 * delays[samples * 99 / 100]);
}

/* Rank 0 sends a window of messages, and rank 1 answers with one. That says whether
 * another window follows. */
static void measure_polling(const char *name, int window, int size)
{
    char *data = calloc(window, size), more = 1;
    MPI_Request requests[WINDOW];
    REQUIRE(NULL != data);
    double before = 0, start = now() + 0.1; /* after connections have been made */
    for (bool counting = false; more;) {
        if (!counting && now() > start) {
            counting = true;
            before = wakeups();
        }
        for (int i = 0; i < window; i++) {
            char *buffer = data + (size_t) i * size;
            if (0 == rank) {
                MPI_Isend(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
            } else {
                MPI_Irecv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
            }
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        more = (char) (!counting || now() < start + seconds);
        MPI_Bcast(&more, 1, MPI_BYTE, 1, MPI_COMM_WORLD);
    }
    result(name, (wakeups() - before) / seconds);
    free(data);
}

/* Both ranks compute, after time for the thread to finish what earlier traffic has left. */
static void measure_computing(const char *wakeups_name, const char *share_name, bool blocked)
{
    compute(0.5);
    double woken = wakeups(), service = service_figure("schedstat", "");
    double all = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    compute(seconds);
    all = read_clock(CLOCK_PROCESS_CPUTIME_ID) - all;
    service = 1e-9 * (service_figure("schedstat", "") - service);
    woken = wakeups() - woken;
    mca_btl_ib_lock(core);
    REQUIRE(blocked == (core->backlog_bytes(peer) > 0));
    mca_btl_ib_unlock(core);
    compute(0.5); /* until the other rank has measured too */
    result(wakeups_name, woken / seconds);
    result(share_name, 100 * service / all);
}

static void measure_blocked(void)
{
    static const char filler[4096];
    MPI_Barrier(MPI_COMM_WORLD);
    compute(0.1); /* until the other rank has stopped polling */
    mca_btl_ib_lock(core);
    for (size_t sent = 0; 0 == rank && sent < FILLER_BYTES; sent += sizeof(filler)) {
        send_bytes(TAG_FILLER, filler, sizeof(filler));
    }
    mca_btl_ib_unlock(core);
    measure_computing("blocked_wakeups", "blocked_share", 0 == rank);
    REQUIRE(0 == rank || FILLER_BYTES == filler_received);
}

int main(int argc, char **argv)
{
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    REQUIRE(2 == size && 2 == argc && (seconds = strtod(argv[1], NULL)) > 0);
    main_thread = pthread_self();
    __typeof__(mca_btl_ib_core_get) *core_get = dlsym(RTLD_DEFAULT, "mca_btl_ib_core_get");
    REQUIRE(NULL != core_get && NULL != (core = core_get(BTL_IB_CORE_VERSION)));
    peer = core->endpoint_get((opal_process_name_t){OPAL_PROC_MY_NAME.jobid, 1 - rank});
    REQUIRE(NULL != peer);
    mca_btl_ib_lock(core);
    core->set_handler(TAG_REQUEST, on_request, true);
    core->set_handler(TAG_REPLY, on_reply, false);
    core->set_handler(TAG_FILLER, on_filler, false);
    mca_btl_ib_unlock(core);

    measure_polling("ping_pong_wakeups", 1, 8);
    measure_polling("small_stream_wakeups", WINDOW, 8);
    measure_polling("eager_stream_wakeups", WINDOW, 8000);
    measure_polling("large_stream_wakeups", WINDOW, 128 << 10);
    measure_computing("idle_wakeups", "idle_share", false);
    measure_delay();
    measure_blocked();
    MPI_Finalize();
    return 0;
}
