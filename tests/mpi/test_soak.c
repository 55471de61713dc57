/* Checked two-way traffic of mixed sizes between partners, to run while the fabric fails. */
#include "harness/counters.h"
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BURST    24
#define FETCHED  1500  /* more than one message holds */
#define COUNTERS 33000 /* enough to go by RDMA */

/* A window has three areas: one that gets read, and two that puts write in turn. */
typedef struct {
    window_t window;
    size_t area;
    window_t counters; /* a word that is swapped, and then some that are added to */
    double last_progress;
    double longest_stall;
} soak_t;

static void note_progress(soak_t *soak)
{
    double now = clock_seconds();
    if (now - soak->last_progress > soak->longest_stall) {
        soak->longest_stall = now - soak->last_progress;
    }
    soak->last_progress = now;
}

static size_t send_size(const soak_t *soak, int sender, int id)
{
    return random_size(sender, id, 0 == id % 4 ? soak->area : 8 * KIB);
}

/* One tag for all, so a message that is lost or out of order spoils the next one's check. */
static void swap_messages(soak_t *soak, int round)
{
    int partner = job_layout.partner;
    message_t receives[BURST], sends[BURST];
    for (int i = 0; i < BURST; i++) {
        int id = round * BURST + i;
        receives[i] = message_receive(partner, 0, send_size(soak, partner, id), id);
        sends[i] = message_send(partner, 0, send_size(soak, job.rank, id), id);
    }
    for (int i = 0; i < BURST; i++) {
        message_finish(&receives[i]);
        note_progress(soak);
    }
    messages_finish(sends, BURST);
}

static size_t put_offset(const soak_t *soak, int round)
{
    return (size_t) (1 + round % 2) * soak->area;
}

static size_t access_size(const soak_t *soak, int origin, int round)
{
    return 1 + random_size(origin, -1 - round, soak->area);
}

static void put_and_get(soak_t *soak, int round)
{
    int partner = job_layout.partner;
    size_t size = access_size(soak, job.rank, round);
    unsigned char *out = buffer_new(size, round), *in = buffer_new(size, round / 3);
    payload_fill(out, size, job.rank, round);
    MPI_Put(out, (int) size, MPI_BYTE, partner, (MPI_Aint) put_offset(soak, round), (int) size,
            MPI_BYTE, soak->window.win);
    MPI_Get(in, (int) size, MPI_BYTE, partner, 0, (int) size, MPI_BYTE, soak->window.win);
    MPI_Win_flush(partner, soak->window.win);
    note_progress(soak);
    payload_check(in, size, partner, -1);
    window_count(&soak->window, partner, 2 * size);
    buffer_free(in, size);
    buffer_free(out, size);
}

/* An operation that took effect twice, or not at all, shows in the next one's result. A lock that
 * did would never be granted again. */
static void count_under_lock(soak_t *soak, int round)
{
    static int64_t ones[COUNTERS], old[FETCHED];
    int partner = job_layout.partner;
    MPI_Win win = soak->counters.win;
    int64_t expected = round, desired = round + 1, found;
    for (int i = 0; i < COUNTERS; i++) {
        ones[i] = 1;
    }
    MPI_Win_lock(0 == round % 3 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, partner, 0, win);
    MPI_Compare_and_swap(&desired, &expected, &found, MPI_INT64_T, partner, 0, win);
    MPI_Accumulate(ones, COUNTERS, MPI_INT64_T, partner, sizeof(found), COUNTERS, MPI_INT64_T,
                   MPI_SUM, win);
    MPI_Get_accumulate(ones, FETCHED, MPI_INT64_T, old, FETCHED, MPI_INT64_T, partner,
                       sizeof(ones) - sizeof(old) + sizeof(found), FETCHED, MPI_INT64_T, MPI_SUM,
                       win);
    MPI_Win_unlock(partner, win);
    note_progress(soak);
    EXPECT(expected == found, "round %d's swap found %lld", round, (long long) found);
    for (int i = 0; i < FETCHED; i++) {
        EXPECT(2 * expected + 1 == old[i], "round %d fetched %lld", round, (long long) old[i]);
    }
    window_count(&soak->counters, partner, sizeof(found) + sizeof(ones) + sizeof(old));
}

/* Also tells the partner that this round's put is complete. */
static bool agree_to_go_on(bool willing)
{
    int own = willing, theirs;
    MPI_Sendrecv(&own, 1, MPI_INT, job_layout.partner, 1, &theirs, 1, MPI_INT, job_layout.partner,
                 1, job.comm, MPI_STATUS_IGNORE);
    return own && theirs;
}

static int run_rounds(soak_t *soak)
{
    int round = 0, left = options.count > 0 ? options.count : scaled(200, 20);
    double end = clock_seconds() + options.seconds;
    for (bool more = true; more; round++) {
        swap_messages(soak, round);
        put_and_get(soak, round);
        count_under_lock(soak, round);
        left -= NULL == options.until || 0 == access(options.until, F_OK);
        more = agree_to_go_on(options.seconds > 0 ? clock_seconds() < end : left > 0);
        note_progress(soak);
        MPI_Win_sync(soak->window.win);
        payload_check(soak->window.base + put_offset(soak, round),
                      access_size(soak, job_layout.partner, round), job_layout.partner, round);
        if (0 == round && 0 == job.rank) {
            puts("soak.mixed: traffic is flowing");
        }
    }
    return round;
}

static void mixed_traffic(void)
{
    soak_t soak = {.area = (size_t) scaled(2048, 640) * KIB};
    soak.window = window_new(WINDOW_CREATE, 3 * soak.area);
    payload_fill(soak.window.base, soak.area, job.rank, -1);
    soak.counters = window_new(WINDOW_CREATE, (1 + COUNTERS) * sizeof(int64_t));
    memset(soak.counters.base, 0, soak.counters.size);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, soak.window.win);
    MPI_Barrier(job.comm);
    soak.last_progress = clock_seconds();
    int rounds = MPI_PROC_NULL == job_layout.partner ? 0 : run_rounds(&soak);
    MPI_Win_unlock_all(soak.window.win);
    window_free(&soak.counters);
    window_free(&soak.window);

    MPI_Allreduce(MPI_IN_PLACE, &soak.longest_stall, 1, MPI_DOUBLE, MPI_MAX, job.comm);
    verdict_note("rounds=%d longest_stall=%.3f recoveries=%llu", rounds, soak.longest_stall,
                 sum_over_ranks(counter("recoveries")));
}

const test_t soak_tests[] = {
    {"soak.mixed", mixed_traffic, 0},
    {0},
};
