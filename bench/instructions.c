/*
 * Gives callgrind something to count on rank 0; the other ranks echo what it sends.
 *   instructions PAUSE_MS CASE:PEERS...     CASE: instructions, idle, peers, requests or putcost
 * PEERS may only grow from case to case, because a peer once met stays connected.
 *
 * Nobody spins: rank 0 sleeps until its echo should be there. If a busy machine makes it late, the
 * fruitless calls are counted, and lib/callgrind.awk takes off what as many idle calls cost.
 * Each dump is labelled "MEASURE SIZE OPERATIONS FRUITLESS_CALLS".
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum {
    TAG_ECHO,
    TAG_STOP,
    TAG_WINDOW,
    TAG_NEVER_SENT,
};

enum {
    WARM_UP = 40, /* enough for a transport to give a peer its write ring */
    STAGGER = 64, /* spreads the peers over the cycle of work done every n-th message */
    EXCHANGES = 512,
    IDLE_CALLS = 4096,
    FEW_REQUESTS = 64,
    MANY_REQUESTS = 10 * FEW_REQUESTS,
    PAUSES_UNTIL_MET = 25, /* between the polls of a rank that is not yet a peer */
};

typedef struct {
    MPI_Request receive;
    MPI_Request send;
    int64_t out;
    int64_t in;
} exchange_t;

static useconds_t pause_us;
static int peers;
static int fruitless_calls;

static _Noreturn void fail(const char *why)
{
    (void) fprintf(stderr, "instructions: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

/* Rank 1 only takes part in making and freeing it. */
static MPI_Win new_window(void)
{
    int64_t *word;
    MPI_Win window;
    MPI_Win_allocate(sizeof(*word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &window);
    return window;
}

static void echo_until_stopped(void)
{
    for (useconds_t nap = PAUSES_UNTIL_MET * pause_us;; nap = pause_us / 2) {
        int64_t value;
        MPI_Request request;
        MPI_Status status;
        int arrived;
        MPI_Irecv(&value, 1, MPI_INT64_T, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
        for (MPI_Test(&request, &arrived, &status); !arrived;
             MPI_Test(&request, &arrived, &status)) {
            usleep(nap);
        }
        if (TAG_STOP == status.MPI_TAG) {
            return;
        }
        if (TAG_WINDOW == status.MPI_TAG) {
            MPI_Win window = new_window();
            MPI_Win_free(&window);
            continue;
        }
        MPI_Send(&value, 1, MPI_INT64_T, 0, TAG_ECHO, MPI_COMM_WORLD);
    }
}

static void rest(void)
{
    CALLGRIND_TOGGLE_COLLECT;
    usleep(pause_us);
    CALLGRIND_TOGGLE_COLLECT;
}

static void await(MPI_Request *request)
{
    int done;
    for (MPI_Test(request, &done, MPI_STATUS_IGNORE); !done;
         MPI_Test(request, &done, MPI_STATUS_IGNORE)) {
        ++fruitless_calls;
        rest();
    }
}

/* Has `count` exchanges in flight at once, with `span` peers from `first` on. */
static void exchange(int count, int first, int span)
{
    static exchange_t exchanges[MANY_REQUESTS];
    static int64_t serial;
    for (int i = 0; i < count; ++i) {
        exchange_t *e = &exchanges[i];
        int peer = first + i % span;
        e->out = ++serial;
        MPI_Irecv(&e->in, 1, MPI_INT64_T, peer, TAG_ECHO, MPI_COMM_WORLD, &e->receive);
        MPI_Isend(&e->out, 1, MPI_INT64_T, peer, TAG_ECHO, MPI_COMM_WORLD, &e->send);
    }
    rest();
    for (int i = 0; i < count; ++i) {
        await(&exchanges[i].receive);
        await(&exchanges[i].send);
        if (exchanges[i].in != exchanges[i].out) {
            fail("an echo came back wrong");
        }
    }
}

static void meet_peers(int total)
{
    int newcomers = total - peers;
    for (int round = 0; newcomers > 0 && round < WARM_UP + STAGGER; ++round) {
        int left = newcomers - (round < WARM_UP ? 0 : (round - WARM_UP) * newcomers / STAGGER);
        exchange(left, peers + 1, left);
    }
    peers = total;
}

static void start_counting(void)
{
    fruitless_calls = 0;
    CALLGRIND_ZERO_STATS;
}

static void dump(const char *measure, int size, int operations)
{
    char label[64];
    CALLGRIND_TOGGLE_COLLECT;
    (void) snprintf(label, sizeof(label), "%s %d %d %d", measure, size, operations,
                    fruitless_calls);
    CALLGRIND_DUMP_STATS_AT(label);
    CALLGRIND_TOGGLE_COLLECT;
}

/* Testing a request that is not complete calls the progress engine once. */
static void count_idle_calls(const char *measure)
{
    MPI_Request request;
    int done;
    MPI_Irecv(NULL, 0, MPI_BYTE, 1, TAG_NEVER_SENT, MPI_COMM_WORLD, &request);
    for (int pass = 0; pass < 2; ++pass) { /* the first finishes what the messages left to do */
        start_counting();
        for (int i = 0; i < IDLE_CALLS; ++i) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
    }
    dump(measure, peers, IDLE_CALLS);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void count_lone_messages(const char *measure, int size)
{
    count_idle_calls("baseline");
    start_counting();
    for (int i = 0; i < EXCHANGES; ++i) {
        exchange(1, 1 + i % peers, 1);
    }
    dump(measure, size, EXCHANGES);
}

static void count_bursts(int requests)
{
    exchange(requests, 1, 1); /* grows the free lists */
    count_idle_calls("baseline");
    start_counting();
    for (int done = 0; done < 4 * MANY_REQUESTS; done += requests) {
        exchange(requests, 1, 1);
    }
    dump("requests", requests, 4 * MANY_REQUESTS);
}

/* The model does the work at once, so the flush finds it done. */
static void count_accesses(void)
{
    int64_t word = 0;
    MPI_Send(&word, 1, MPI_INT64_T, 1, TAG_WINDOW, MPI_COMM_WORLD);
    MPI_Win window = new_window();
    MPI_Win_lock_all(0, window);
    for (int pass = 0; pass < 4; ++pass) { /* the first two warm up */
        start_counting();
        for (int i = 0; i < EXCHANGES; ++i) {
            if (0 == pass % 2) {
                MPI_Put(&word, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, window);
            } else {
                MPI_Get(&word, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, window);
            }
            MPI_Win_flush(1, window);
        }
        if (pass >= 2) {
            dump(2 == pass ? "putcost" : "getcost", sizeof(word), EXCHANGES);
        }
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void count(const char *name)
{
    if (0 == strcmp(name, "instructions")) {
        count_lone_messages(name, sizeof(int64_t));
    } else if (0 == strcmp(name, "peers")) {
        count_lone_messages(name, peers);
    } else if (0 == strcmp(name, "idle")) {
        count_idle_calls(name);
    } else if (0 == strcmp(name, "requests")) {
        count_bursts(FEW_REQUESTS);
        count_bursts(MANY_REQUESTS);
    } else if (0 == strcmp(name, "putcost")) {
        count_accesses();
    } else {
        fail("the cases are instructions, idle, peers, requests and putcost");
    }
}

/* `request` is CASE:PEERS. */
static void serve(char *request, int ranks)
{
    char *colon = strchr(request, ':');
    long total = NULL == colon ? 0 : strtol(colon + 1, NULL, 10);
    if (total < 1 || total < peers || total >= ranks || total > MANY_REQUESTS) {
        fail("a case needs a number of peers: no fewer than before, and fewer than the ranks");
    }
    *colon = '\0';
    meet_peers((int) total);
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_TOGGLE_COLLECT; /* on, for this thread only */
    count(request);
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_STOP_INSTRUMENTATION;
}

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long pause_ms = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    if (pause_ms < 1 || pause_ms > 30) {
        fail("usage: instructions PAUSE_MS CASE:PEERS..., with a pause from 1 to 30");
    }
    pause_us = (useconds_t) pause_ms * 1000;

    if (0 == rank) {
        for (int i = 2; i < argc; ++i) {
            serve(argv[i], ranks);
        }
        int64_t nothing = 0;
        for (int peer = 1; peer < ranks; ++peer) {
            MPI_Send(&nothing, 1, MPI_INT64_T, peer, TAG_STOP, MPI_COMM_WORLD);
        }
    } else {
        echo_until_stopped();
    }
    MPI_Finalize();
    return 0;
}
