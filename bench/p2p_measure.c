/* Times one pattern at one size, for about a given time whatever the speed of the network. */
#include "p2p.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    BATCHES = 5,
    /* Transports set up their fast paths after some tens of small messages. */
    WARM_UP_MESSAGES = 256,
    /* Some work is done once in tens of small messages, and a batch should have its share. */
    FEWEST_MESSAGES = 64,
    SMALL_MESSAGE = 16 << 10,
};

typedef struct {
    double seconds;
    double messages;
    double counted[COUNTERS];
} batch_t;

/* Any eight of them make a double that is above zero, and not infinite. */
static unsigned char payload_byte(int rank, int offset)
{
    return (unsigned char) (1 + (offset + 50L * rank) % 113);
}

static pair_t pair_open(MPI_Comm comm, const pattern_t *pattern, int size, long burst_bytes)
{
    pair_t pair = {.comm = comm, .size = size, .window = MPI_WIN_NULL};
    pair.burst = (int) MAX(MIN_BURST, MIN(MAX_BURST, burst_bytes / MAX(size, 1)));
    MPI_Comm_rank(comm, &pair.rank);
    pair.out = allocate(size);
    pair.in = allocate(size);
    for (int i = 0; i < size; ++i) {
        pair.out[i] = payload_byte(pair.rank, i);
        pair.in[i] = 0;
    }
    if (NO_WINDOW != pattern->window) {
        /* MPI_Win_allocate would use shared memory between ranks of one host. */
        MPI_Win_create(WINDOW_OVER_IN == pattern->window ? pair.in : pair.out, size, 1,
                       MPI_INFO_NULL, comm, &pair.window);
        if (0 == pair.rank) {
            MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, pair.window);
        }
    }
    return pair;
}

static void pair_check_and_close(pair_t *pair, const pattern_t *pattern)
{
    if (NO_WINDOW != pattern->window) {
        if (0 == pair->rank) {
            MPI_Win_unlock(1, pair->window);
        }
        MPI_Barrier(pair->comm);
        MPI_Win_free(&pair->window);
    }
    for (int i = 0; pattern->receives[pair->rank] && i < pair->size; ++i) {
        if (pair->in[i] != payload_byte(1 - pair->rank, i)) {
            fail("%s: byte %d of %d arrived wrong", pattern->name, i, pair->size);
        }
    }
    free(pair->in);
    free(pair->out);
}

/* Both ranks return rank 0's time, so they agree on what to do next. */
static batch_t run_batch(const pair_t *pair, const pattern_t *pattern, long exchanges)
{
    batch_t batch;
    double before[COUNTERS];
    long messages = 0;

    MPI_Barrier(pair->comm);
    counters_read(before);
    double start = now();
    for (long i = 0; i < exchanges; ++i) {
        messages += pattern->exchange(pair);
    }
    batch.seconds = now() - start;
    batch.messages = (double) messages;
    counters_read(batch.counted);
    for (int i = 0; i < COUNTERS; ++i) {
        batch.counted[i] -= before[i];
    }
    MPI_Bcast(&batch.seconds, 1, MPI_DOUBLE, 0, pair->comm);
    return batch;
}

/* Warms up, and returns how many exchanges take about `seconds`. */
static long calibrate(const pair_t *pair, const pattern_t *pattern, double seconds)
{
    /* The first exchange connects and registers, so its time says nothing. */
    double messages = run_batch(pair, pattern, 1).messages;
    long fewest = pair->size > SMALL_MESSAGE ? 1 : (long) (FEWEST_MESSAGES / messages);
    double half_as_many = INFINITY;
    for (long exchanges = 1;; exchanges *= 2) {
        batch_t batch = run_batch(pair, pattern, exchanges);
        messages += batch.messages;
        bool warm = pair->size > SMALL_MESSAGE || messages >= WARM_UP_MESSAGES;
        if (warm && batch.seconds >= seconds / 2) {
            /* This batch may have lost the processor for a while. */
            double fitting = (double) exchanges * seconds / MIN(batch.seconds, 2 * half_as_many);
            return MAX(fewest, 1 + (long) fitting);
        }
        half_as_many = batch.seconds;
    }
}

static int by_time(const void *left, const void *right)
{
    const batch_t *a = left;
    const batch_t *b = right;
    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

static double in_unit(const batch_t *batch, unit_t unit, int size)
{
    double rate = batch->messages / batch->seconds;
    if (MICROSECONDS_EACH == unit) {
        return 1e6 / rate;
    }
    return MESSAGES_PER_SECOND == unit ? rate : rate * size / 1e6;
}

figure_t measure(MPI_Comm comm, const pattern_t *pattern, int size, effort_t effort)
{
    pair_t pair = pair_open(comm, pattern, size, effort.burst_bytes);
    long exchanges = calibrate(&pair, pattern, effort.seconds / BATCHES);

    /* When one exchange outlasts a batch, there are fewer batches; always an odd number. */
    batch_t batches[BATCHES];
    int count = 0;
    double spent = 0;
    do {
        batches[count] = run_batch(&pair, pattern, exchanges);
        spent += batches[count++].seconds;
    } while (count < BATCHES && (0 == count % 2 || spent < 2 * effort.seconds));
    pair_check_and_close(&pair, pattern);

    double mine[COUNTERS] = {0};
    for (int b = 0; b < count; ++b) {
        for (int i = 0; i < COUNTERS; ++i) {
            mine[i] += batches[b].counted[i] / batches[b].messages / count;
        }
    }
    qsort(batches, count, sizeof(batches[0]), by_time);
    figure_t figure = {.value = in_unit(&batches[count / 2], pattern->unit, size)};
    MPI_Reduce(mine, figure.per_message, COUNTERS, MPI_DOUBLE, MPI_SUM, 0, comm);
    return figure;
}
