/* The traffic patterns. They have the shape of the OSU benchmarks, so the figures compare. */
#include "p2p.h"

#include <string.h>

enum {
    TAG_DATA,
    TAG_DONE,
};

static int ping_pong(const pair_t *pair)
{
    int peer = 1 - pair->rank;
    if (0 == pair->rank) {
        MPI_Send(pair->out, pair->size, MPI_BYTE, peer, TAG_DATA, pair->comm);
    }
    MPI_Recv(pair->in, pair->size, MPI_BYTE, peer, TAG_DATA, pair->comm, MPI_STATUS_IGNORE);
    if (1 == pair->rank) {
        MPI_Send(pair->out, pair->size, MPI_BYTE, peer, TAG_DATA, pair->comm);
    }
    return 2;
}

/* Like OSU and perftest, a burst reuses one buffer, so that it times the network and not DRAM. */
static void burst(const pair_t *pair, int receives, int sends)
{
    static MPI_Request requests[2 * MAX_BURST];
    int peer = 1 - pair->rank;
    for (int i = 0; i < receives; ++i) {
        MPI_Irecv(pair->in, pair->size, MPI_BYTE, peer, TAG_DATA, pair->comm, &requests[i]);
    }
    for (int i = receives; i < receives + sends; ++i) {
        MPI_Isend(pair->out, pair->size, MPI_BYTE, peer, TAG_DATA, pair->comm, &requests[i]);
    }
    MPI_Waitall(receives + sends, requests, MPI_STATUSES_IGNORE);
}

static int stream(const pair_t *pair)
{
    if (0 == pair->rank) {
        burst(pair, 0, pair->burst);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_DONE, pair->comm, MPI_STATUS_IGNORE);
    } else {
        burst(pair, pair->burst, 0);
        MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_DONE, pair->comm);
    }
    return pair->burst;
}

static int stream_both_ways(const pair_t *pair)
{
    burst(pair, pair->burst, pair->burst);
    return 2 * pair->burst;
}

static int put(const pair_t *pair)
{
    if (0 == pair->rank) {
        MPI_Put(pair->out, pair->size, MPI_BYTE, 1, 0, pair->size, MPI_BYTE, pair->window);
        MPI_Win_flush(1, pair->window);
    }
    return 1;
}

static int get(const pair_t *pair)
{
    if (0 == pair->rank) {
        MPI_Get(pair->in, pair->size, MPI_BYTE, 1, 0, pair->size, MPI_BYTE, pair->window);
        MPI_Win_flush(1, pair->window);
    }
    return 1;
}

/* Adding zero takes the full path, and what it fetches can be checked like any payload. */
static int fetch_and_add(const pair_t *pair)
{
    static const int64_t zero = 0;
    if (0 == pair->rank) {
        MPI_Fetch_and_op(&zero, pair->in, MPI_INT64_T, 1, 0, MPI_SUM, pair->window);
        MPI_Win_flush(1, pair->window);
    }
    return 1;
}

static int swap(const pair_t *pair)
{
    static const int64_t never = 0;
    if (0 == pair->rank) {
        MPI_Compare_and_swap(&never, &never, pair->in, MPI_INT64_T, 1, 0, pair->window);
        MPI_Win_flush(1, pair->window);
    }
    return 1;
}

/* Every word of the payload is above zero, and so is left in the window however often this runs. */
static void keep_greatest(const pair_t *pair, MPI_Datatype type)
{
    int count = pair->size / (int) sizeof(int64_t);
    MPI_Accumulate(pair->out, count, type, 1, 0, count, type, MPI_MAX, pair->window);
}

static int accumulate(const pair_t *pair)
{
    if (0 == pair->rank) {
        keep_greatest(pair, MPI_UINT64_T);
        MPI_Win_flush(1, pair->window);
    }
    return 1;
}

/* The window is locked between exchanges, as for the other patterns. */
static int lock_put_unlock(const pair_t *pair)
{
    if (0 == pair->rank) {
        MPI_Put(pair->out, pair->size, MPI_BYTE, 1, 0, pair->size, MPI_BYTE, pair->window);
        MPI_Win_unlock(1, pair->window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, pair->window);
    }
    return 1;
}

static int flush_burst(const pair_t *pair)
{
    if (0 == pair->rank) {
        MPI_Win_flush(1, pair->window);
    }
    return pair->burst;
}

static int put_stream(const pair_t *pair)
{
    for (int i = 0; 0 == pair->rank && i < pair->burst; ++i) {
        MPI_Put(pair->out, pair->size, MPI_BYTE, 1, 0, pair->size, MPI_BYTE, pair->window);
    }
    return flush_burst(pair);
}

static int get_stream(const pair_t *pair)
{
    for (int i = 0; 0 == pair->rank && i < pair->burst; ++i) {
        MPI_Get(pair->in, pair->size, MPI_BYTE, 1, 0, pair->size, MPI_BYTE, pair->window);
    }
    return flush_burst(pair);
}

static int accumulate_stream(const pair_t *pair)
{
    for (int i = 0; 0 == pair->rank && i < pair->burst; ++i) {
        keep_greatest(pair, MPI_DOUBLE);
    }
    return flush_burst(pair);
}

static const pattern_t patterns[] = {
    {"latency", MICROSECONDS_EACH, NO_WINDOW, ping_pong, {true, true}},
    {"rate", MESSAGES_PER_SECOND, NO_WINDOW, stream, {false, true}},
    {"bandwidth", MEGABYTES_PER_SECOND, NO_WINDOW, stream, {false, true}},
    {"bibandwidth", MEGABYTES_PER_SECOND, NO_WINDOW, stream_both_ways, {true, true}},
    {"put", MICROSECONDS_EACH, WINDOW_OVER_IN, put, {false, true}},
    {"get", MICROSECONDS_EACH, WINDOW_OVER_OUT, get, {true, false}},
    {"fetchop", MICROSECONDS_EACH, WINDOW_OVER_OUT, fetch_and_add, {true, false}},
    {"swap", MICROSECONDS_EACH, WINDOW_OVER_OUT, swap, {true, false}},
    {"accumulate", MICROSECONDS_EACH, WINDOW_OVER_IN, accumulate, {false, true}},
    {"lock", MICROSECONDS_EACH, WINDOW_OVER_IN, lock_put_unlock, {false, true}},
    {"putbandwidth", MEGABYTES_PER_SECOND, WINDOW_OVER_IN, put_stream, {false, true}},
    {"getbandwidth", MEGABYTES_PER_SECOND, WINDOW_OVER_OUT, get_stream, {true, false}},
    {"accbandwidth", MEGABYTES_PER_SECOND, WINDOW_OVER_IN, accumulate_stream, {false, true}},
};

const pattern_t *pattern_named(const char *name)
{
    for (size_t i = 0; i < sizeof(patterns) / sizeof(patterns[0]); ++i) {
        if (0 == strcmp(name, patterns[i].name)) {
            return &patterns[i];
        }
    }
    return NULL;
}
