/*
 * Gives callgrind something to count on rank 0; the other ranks echo what it sends.
 *   instructions PAUSE_MS CASE:PEERS...
 * CASE is instructions, idle, peers, requests, sendcost, matchcost, collectivecost or putcost.
 * PEERS may only grow from case to case, because a peer once met stays connected.
 *
 * Nobody spins: rank 0 sleeps until its echo should be there. If a busy machine makes it late, the
 * fruitless calls are counted, and analyse/callgrind.py takes off what as many idle calls cost.
 * Each dump is labelled "MEASURE SIZE OPERATIONS FRUITLESS_CALLS". Of dumps with the same measure
 * and size, the cheapest counts.
 */
#include <dlfcn.h>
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
    TAG_TAKE_BURST,
    TAG_SEND_BURST,
    TAG_SEND_OTHERS,
    TAG_COLLECTIVES,
    TAG_NEVER_SENT,
    TAG_OTHERS, /* and those above it */
};

enum {
    WARM_UP = 120, /* enough for a transport to give a peer a connection and its write ring */
    STAGGER = 64,  /* spreads the peers over the cycle of work done every n-th message */
    EXCHANGES = 512,
    IDLE_CALLS = 4096,
    FEW_REQUESTS = 64,
    MANY_REQUESTS = 10 * FEW_REQUESTS,
    BURSTS = 40,
    TRIES = 4, /* of a count that a late echo inflates, since a blocking call then spins */
    MANY_OTHERS = 10000,
    COLLECTIVES = 16,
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

static void count_lone_messages(const char *measure, int size, int exchanges)
{
    count_idle_calls("baseline");
    start_counting();
    for (int i = 0; i < exchanges; ++i) {
        exchange(1, 1 + i % peers, 1);
    }
    dump(measure, size, exchanges);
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

/* Long enough for an echo even if its rank has to wait for a core, since MPI_Recv would spin. */
static void rest_well(void)
{
    rest();
    rest();
}

static void command(int tag, int64_t value)
{
    CALLGRIND_TOGGLE_COLLECT;
    MPI_Send(&value, 1, MPI_INT64_T, 1, tag, MPI_COMM_WORLD);
    CALLGRIND_TOGGLE_COLLECT;
}

static void start_burst(int peer, int is_sender, MPI_Request *requests)
{
    static int64_t words[FEW_REQUESTS];
    for (int i = 0; i < FEW_REQUESTS; ++i) {
        if (is_sender) {
            MPI_Isend(&words[i], 1, MPI_INT64_T, peer, TAG_OTHERS, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(&words[i], 1, MPI_INT64_T, peer, TAG_OTHERS, MPI_COMM_WORLD, &requests[i]);
        }
    }
}

/* The patterns of osu_latency and osu_mbw_mr. What only arranges a burst is not counted. */
static void count_sends(void)
{
    MPI_Request requests[FEW_REQUESTS];
    int64_t word = 0;
    for (int pass = 0; pass < 2; ++pass) { /* the first warms up */
        start_counting();
        for (int i = 0; i < EXCHANGES / 4; ++i) {
            MPI_Send(&word, 1, MPI_INT64_T, 1, TAG_ECHO, MPI_COMM_WORLD);
            rest_well();
            MPI_Recv(&word, 1, MPI_INT64_T, 1, TAG_ECHO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    dump("sendcost", sizeof(word), EXCHANGES / 4);
    for (int i = -BURSTS / 4; i < BURSTS; ++i) {
        if (0 == i) {
            start_counting();
        }
        command(TAG_TAKE_BURST, 0);
        CALLGRIND_TOGGLE_COLLECT;
        MPI_Recv(&word, 1, MPI_INT64_T, 1, TAG_ECHO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CALLGRIND_TOGGLE_COLLECT;
        start_burst(1, 1, requests);
        rest();
        MPI_Waitall(FEW_REQUESTS, requests, MPI_STATUSES_IGNORE);
    }
    dump("isendcost", sizeof(word), BURSTS * FEW_REQUESTS);
    for (int i = -BURSTS / 4; i < BURSTS; ++i) {
        if (0 == i) {
            start_counting();
        }
        start_burst(1, 0, requests);
        command(TAG_SEND_BURST, 0);
        rest_well();
        MPI_Waitall(FEW_REQUESTS, requests, MPI_STATUSES_IGNORE);
    }
    dump("irecvcost", sizeof(word), BURSTS * FEW_REQUESTS);
}

/* Exchanges beside so many receives, and then messages, that each have another tag. */
static void count_matches(int others)
{
    static MPI_Request requests[MANY_OTHERS];
    for (int i = 0; i < others; ++i) {
        MPI_Irecv(NULL, 0, MPI_BYTE, 1, TAG_OTHERS + i, MPI_COMM_WORLD, &requests[i]);
    }
    count_lone_messages("postedcost", others, EXCHANGES / 4);
    for (int pass = 0; pass < 2; ++pass) { /* the first ends those receives */
        command(TAG_SEND_OTHERS, others);
        MPI_Recv(&(int64_t){0}, 1, MPI_INT64_T, 1, TAG_ECHO, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Waitall(others, requests, MPI_STATUSES_IGNORE);
    count_lone_messages("unexpectedcost", others, EXCHANGES / 4);
    for (int i = 0; i < others; ++i) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_OTHERS + i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* A collective cannot be kept from polling, so each of its progress calls ends with a pause. */
static int rest_in_progress(void)
{
    rest_well();
    return 0;
}

static int nap_in_progress(void)
{
    usleep(pause_us / 8);
    return 0;
}

/* On every rank. */
static void run_collectives(int is_counted)
{
    static const char *const names[] = {"barriercost", "allreducecost", "alltoallcost"};
    static int64_t out[MANY_REQUESTS], in[MANY_REQUESTS];
    int (*const callback)(void) = is_counted ? rest_in_progress : nap_in_progress;
    int (*add)(int (*)(void)) = dlsym(RTLD_DEFAULT, "opal_progress_register");
    int (*drop)(int (*)(void)) = dlsym(RTLD_DEFAULT, "opal_progress_unregister");
    add(callback);
    for (int kind = 0; kind < 3; ++kind) {
        for (int i = -WARM_UP / 2; i < COLLECTIVES; ++i) {
            if (0 == i && is_counted) {
                start_counting();
            }
            if (0 == kind) {
                MPI_Barrier(MPI_COMM_WORLD);
            } else if (1 == kind) {
                MPI_Allreduce(out, in, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
            } else {
                MPI_Alltoall(out, 1, MPI_INT64_T, in, 1, MPI_INT64_T, MPI_COMM_WORLD);
            }
        }
        if (is_counted) {
            dump(names[kind], peers + 1, COLLECTIVES);
        }
    }
    drop(callback);
}

static void count_collectives(void)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (peers + 1 != ranks) {
        fail("collectivecost needs every rank as a peer");
    }
    for (int peer = 1; peer <= peers; ++peer) {
        MPI_Send(&(int64_t){0}, 1, MPI_INT64_T, peer, TAG_COLLECTIVES, MPI_COMM_WORLD);
    }
    run_collectives(1);
}

static void wait_lazily(int count, MPI_Request *requests, MPI_Status *statuses, useconds_t nap)
{
    int done;
    for (MPI_Testall(count, requests, &done, statuses); !done;
         MPI_Testall(count, requests, &done, statuses)) {
        usleep(nap);
    }
}

static void echo_until_stopped(void)
{
    for (useconds_t nap = PAUSES_UNTIL_MET * pause_us;; nap = pause_us / 2) {
        int64_t value;
        MPI_Request requests[FEW_REQUESTS];
        MPI_Status status;
        MPI_Irecv(&value, 1, MPI_INT64_T, 0, MPI_ANY_TAG, MPI_COMM_WORLD, requests);
        wait_lazily(1, requests, &status, nap);
        int tag = status.MPI_TAG;
        if (TAG_STOP == tag) {
            return;
        }
        if (TAG_WINDOW == tag) {
            MPI_Win window = new_window();
            MPI_Win_free(&window);
        } else if (TAG_COLLECTIVES == tag) {
            run_collectives(0);
        } else if (TAG_SEND_BURST == tag) {
            start_burst(0, 1, requests);
            MPI_Waitall(FEW_REQUESTS, requests, MPI_STATUSES_IGNORE);
        } else if (TAG_TAKE_BURST == tag) {
            start_burst(0, 0, requests);
            MPI_Send(&value, 1, MPI_INT64_T, 0, TAG_ECHO, MPI_COMM_WORLD);
            MPI_Waitall(FEW_REQUESTS, requests, MPI_STATUSES_IGNORE);
        } else {
            for (int i = 0; TAG_SEND_OTHERS == tag && i < value; ++i) {
                MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_OTHERS + i, MPI_COMM_WORLD);
            }
            MPI_Send(&value, 1, MPI_INT64_T, 0, TAG_ECHO, MPI_COMM_WORLD);
        }
    }
}

static void count(const char *name)
{
    if (0 == strcmp(name, "instructions")) {
        count_lone_messages(name, sizeof(int64_t), EXCHANGES);
    } else if (0 == strcmp(name, "peers")) {
        count_lone_messages(name, peers, EXCHANGES);
    } else if (0 == strcmp(name, "idle")) {
        count_idle_calls(name);
    } else if (0 == strcmp(name, "requests")) {
        count_bursts(FEW_REQUESTS);
        count_bursts(MANY_REQUESTS);
    } else if (0 == strcmp(name, "putcost")) {
        count_accesses();
    } else if (0 == strcmp(name, "sendcost")) {
        for (int i = 0; i < TRIES; ++i) {
            count_sends();
        }
    } else if (0 == strcmp(name, "matchcost")) {
        count_matches(10);
        count_matches(MANY_OTHERS);
    } else if (0 == strcmp(name, "collectivecost")) {
        count_collectives();
    } else {
        fail("unknown case; bench/instructions.c lists them");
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
