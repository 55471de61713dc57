/* The rules of epochs: order, requests, errors, and locks that are fair and need no target. */
#include "harness/counters.h"
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <stdlib.h>
#include <string.h>

static window_t zeroed_window(window_kind_t kind, size_t size)
{
    window_t window = window_new(kind, size);
    memset(window.base, 0, size);
    MPI_Barrier(job.comm);
    return window;
}

#define LONG_COUNT 9000

/* No flush lies between them, and long ones alternate with short ones. */
static void accumulates_keep_their_order(void)
{
    enum {
        STEPS = 20
    };
    static int64_t values[STEPS][LONG_COUNT];
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = zeroed_window(kind, sizeof(values[0]));
        int target = job_layout.next;
        MPI_Aint first = window_offset(&window, target, 0);
        MPI_Aint last = window_offset(&window, target, sizeof(values[0]) - sizeof(int64_t));
        int64_t one = 1, seen[STEPS][2];
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window.win);
        for (int step = 0; step < scaled(STEPS, 4); step++) {
            values[step][LONG_COUNT - 1] = INT64_C(10) * step;
            MPI_Accumulate(values[step], LONG_COUNT, MPI_INT64_T, target, first, LONG_COUNT,
                           MPI_INT64_T, MPI_REPLACE, window.win);
            MPI_Fetch_and_op(&one, &seen[step][0], MPI_INT64_T, target, last, MPI_SUM, window.win);
            MPI_Fetch_and_op(NULL, &seen[step][1], MPI_INT64_T, target, last, MPI_NO_OP,
                             window.win);
            window_count(&window, target, sizeof(values[0]));
        }
        MPI_Win_unlock(target, window.win);
        for (int64_t step = 0; step < scaled(STEPS, 4); step++) {
            EXPECT(10 * step == seen[step][0] && 10 * step + 1 == seen[step][1],
                   "step %d saw %lld and %lld", (int) step, (long long) seen[step][0],
                   (long long) seen[step][1]);
        }
        window_free(&window);
    }
}

/* Once a request is complete, its origin buffer is spoilt and its result is read. */
static void use_requests(const window_t *window, int size, int id)
{
    int target = job_layout.next;
    MPI_Aint at = window_offset(window, target, 0);
    unsigned char *out = buffer_new(size, id), *in = buffer_new(size, 0);
    MPI_Request request;
    payload_fill(out, size, job.rank, id);
    MPI_Rput(out, size, MPI_BYTE, target, at, size, MPI_BYTE, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    payload_fill(out, size, job.rank, id + 1);
    MPI_Win_flush(target, window->win);

    MPI_Rget_accumulate(out, size, MPI_BYTE, in, size, MPI_BYTE, target, at, size, MPI_BYTE,
                        MPI_REPLACE, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    payload_check(in, size, job.rank, id);
    MPI_Win_flush(target, window->win);

    MPI_Rget(in, size, MPI_BYTE, target, at, size, MPI_BYTE, window->win, &request);
    for (int done = 0; !done;) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    payload_check(in, size, job.rank, id + 1);

    MPI_Raccumulate(out, size, MPI_BYTE, target, at, size, MPI_BYTE, MPI_BXOR, window->win,
                    &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(out, 0, size);
    MPI_Win_flush(target, window->win);
    MPI_Get(in, size, MPI_BYTE, target, at, size, MPI_BYTE, window->win);
    MPI_Win_flush_local(target, window->win);
    EXPECT(0 == memcmp(in, out, size), "%d bytes did not cancel themselves out", size);
    window_count(window, target, 5 * (size_t) size);
    buffer_free(in, size);
    buffer_free(out, size);
}

static void requests(void)
{
    const int sizes[] = {1, 129, 8193, 70000};
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = zeroed_window(kind, 70000);
        MPI_Win_lock_all(0, window.win);
        for (int i = 0; i < LENGTH(sizes); i++) {
            use_requests(&window, sizes[i], 2 * i);
        }
        MPI_Win_unlock_all(window.win);
        window_free(&window);
    }
}

static void expect_class(int wanted, int error, const char *call)
{
    int class;
    MPI_Error_class(error, &class);
    EXPECT(wanted == class, "%s gave class %d, not %d", call, class, wanted);
}
#define EXPECT_CLASS(wanted, call) expect_class(wanted, call, #call)

static void calls_outside_their_epoch(void)
{
    window_t window = zeroed_window(WINDOW_CREATE, sizeof(int));
    MPI_Win win = window.win;
    int next = job_layout.next, word = 0, flag;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Put(&word, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_test(win, &flag));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_flush(next, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_flush_local_all(win));

    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_fence(0, win));
    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Get(&word, 1, MPI_INT, job.rank, 0, 1, MPI_INT, win));
    EXPECT_CLASS(MPI_ERR_RANK, MPI_Win_flush(job.size, win));
    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_unlock(next, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Get(&word, 1, MPI_INT, next, 0, 1, MPI_INT, win));

    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Get(&word, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_complete(win));

    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_fence(0, win));
    EXPECT_CLASS(MPI_SUCCESS, MPI_Get(&word, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    EXPECT_CLASS(MPI_SUCCESS, MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    EXPECT_CLASS(MPI_ERR_RMA_SYNC, MPI_Get(&word, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    EXPECT_CLASS(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, &word, sizeof(word)));
    window_count(&window, next, sizeof(word));
    window_free(&window);
}

/* A dynamic window's target finds the error, so there it may come from the flush. */
static void expect_out_of_range(const window_t *window, int target, MPI_Aint offset, int count,
                                MPI_Datatype type)
{
    static unsigned char data[40000];
    MPI_Aint at = window_offset(window, target, 0) + offset;
    int size;
    MPI_Type_size(type, &size);
    size *= count;
    for (int call = 0; call < 3; call++) {
        int error = 0 == call ? MPI_Put(data, size, MPI_BYTE, target, at, count, type, window->win)
                    : 1 == call
                        ? MPI_Get(data, size, MPI_BYTE, target, at, count, type, window->win)
                        : MPI_Accumulate(data, size, MPI_BYTE, target, at, count, type, MPI_BOR,
                                         window->win);
        if (MPI_SUCCESS == error && WINDOW_DYNAMIC == window->kind) {
            error = MPI_Win_flush(target, window->win);
        }
        expect_class(MPI_ERR_RMA_RANGE, error, "an access outside the window");
    }
}

static void accesses_outside_the_window(void)
{
    const int size = 40000;
    MPI_Datatype falling;
    MPI_Type_vector(2, 1, -9, MPI_BYTE, &falling);
    MPI_Type_commit(&falling);
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = zeroed_window(kind, size);
        MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
        MPI_Win_lock_all(0, window.win);
        for (int target = 0; target < job.size; target++) {
            expect_out_of_range(&window, target, size, 1, MPI_BYTE);
            expect_out_of_range(&window, target, 1, size, MPI_BYTE);
            expect_out_of_range(&window, target, 8, 1, falling);
        }
        double real = 1, old = 1;
        MPI_Aint last = window_offset(&window, job_layout.next, size - sizeof(real));
        EXPECT_CLASS(MPI_ERR_OP, MPI_Fetch_and_op(&real, &old, MPI_DOUBLE, job_layout.next, last,
                                                  MPI_BAND, window.win));
        EXPECT_CLASS(MPI_SUCCESS, MPI_Fetch_and_op(&real, &old, MPI_DOUBLE, job_layout.next, last,
                                                   MPI_SUM, window.win));
        EXPECT_CLASS(MPI_SUCCESS, MPI_Win_unlock_all(window.win));
        EXPECT(0 == old, "the window's last bytes held %g", old);
        window_count(&window, job_layout.next, sizeof(real));
        window_free(&window);
    }
    MPI_Type_free(&falling);
}

/* Rank 0 holds the lock until the others have asked in turn, readers and writers alternating. Its
 * counter of received messages shows when the next request is in the queue. */
static void locks_are_granted_in_order(void)
{
    window_t window = zeroed_window(WINDOW_CREATE, sizeof(int));
    int one = 1, place = -1;
    if (0 == job.rank) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
        for (int rank = 1; rank < job.size; rank++) {
            event_wait("quiet", rank);
        }
        for (int rank = 1; rank < job.size; rank++) {
            count_t before = counter("receive_messages");
            event_send("ask", rank);
            while (counter("receive_messages") == before) {
                make_progress();
            }
        }
        MPI_Win_unlock(0, window.win);
    } else {
        /* Enough messages for the offer of a ring to be over and done with. */
        for (int i = 0; i < 40; i++) {
            MPI_Win_lock(MPI_LOCK_SHARED, 0, MPI_MODE_NOCHECK, window.win);
            MPI_Fetch_and_op(NULL, &place, MPI_INT, 0, 0, MPI_NO_OP, window.win);
            MPI_Win_unlock(0, window.win);
        }
        event_send("quiet", 0);
        event_wait("ask", 0);
        MPI_Win_lock(1 == job.rank % 2 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, window.win);
        MPI_Fetch_and_op(&one, &place, MPI_INT, 0, 0, MPI_SUM, window.win);
        MPI_Win_unlock(0, window.win);
        EXPECT(job.rank - 1 == place, "got the lock in place %d", place);
        window_count(&window, 0, sizeof(one));
        event_send("done", 0);
        event_wait("all done", 0);
    }
    for (int rank = 1; 0 == job.rank && rank < job.size; rank++) {
        event_wait("done", rank);
    }
    for (int rank = 1; 0 == job.rank && rank < job.size; rank++) {
        event_send("all done", rank);
    }
    window_free(&window);
}

/* Ranks 0 and 1 hold their own locks as readers. Ranks 2 and 3 then queue for one each, and the
 * first two access each other. */
static void cross_beside_writers(bool all)
{
    window_t window = zeroed_window(WINDOW_CREATE, sizeof(int));
    int one = 1, target = job.rank < 2 ? 1 - job.rank : job.rank - 2;
    bool reads = job.rank < 2;
    if (reads) {
        all ? MPI_Win_lock_all(0, window.win)
            : MPI_Win_lock(MPI_LOCK_SHARED, job.rank, 0, window.win);
    }
    MPI_Barrier(job.comm);
    sleep_seconds(reads ? 0.5 : 0);
    if (job.rank < 4) {
        if (!reads || !all) {
            MPI_Win_lock(reads ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, window.win);
        }
        MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, window.win);
        window_count(&window, target, sizeof(one));
        reads &&all ? MPI_Win_unlock_all(window.win) : MPI_Win_unlock(target, window.win);
    }
    if (reads && !all) {
        MPI_Win_unlock(job.rank, window.win);
    }
    MPI_Barrier(job.comm);
    EXPECT(!reads || 2 == *(int *) window.base, "counted %d", *(int *) window.base);
    window_free(&window);
}

/* Rank 1 reads at rank 0 and waits for its message. A writer queues before rank 0 locks itself. */
static void own_lock_behind_writer(void)
{
    window_t window = zeroed_window(WINDOW_CREATE, sizeof(int));
    if (1 == job.rank) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
    }
    MPI_Barrier(job.comm);
    if (0 == job.rank) {
        sleep_seconds(0.5);
        MPI_Win_lock_all(0, window.win);
        exchange_checked(1, 1, 0, 8, 0);
        MPI_Win_unlock_all(window.win);
    } else if (1 == job.rank) {
        exchange_checked(0, 0, 0, 8, 0);
        MPI_Win_unlock(0, window.win);
    } else if (2 == job.rank) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        MPI_Win_unlock(0, window.win);
    }
    window_free(&window);
}

/* The epochs of two readers overlap, and each lasts longer than a reader waits before it overtakes.
 * They go on until the writer has been there. */
static void writer_among_long_readers(void)
{
    window_t window = zeroed_window(WINDOW_CREATE, sizeof(int));
    int written = 2 == job.rank;
    sleep_seconds(0.3 * job.rank);
    while (job.rank < 2 && !written) {
        MPI_Win_lock_all(0, window.win);
        MPI_Get(&written, 1, MPI_INT, 3, 0, 1, MPI_INT, window.win);
        MPI_Win_flush(3, window.win);
        sleep_seconds(written ? 0 : 1.1);
        MPI_Win_unlock_all(window.win);
    }
    if (2 == job.rank) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 3, 0, window.win);
        MPI_Put(&written, 1, MPI_INT, 3, 0, 1, MPI_INT, window.win);
        MPI_Win_unlock(3, window.win);
    }
    window_free(&window);
}

static void readers_and_writers(void)
{
    REQUIRE(job.size >= 4);
    cross_beside_writers(true);
    cross_beside_writers(false);
    own_lock_behind_writer();
    writer_among_long_readers();
}

/* Without a port there is no service thread, so these calls themselves must make progress. */
static void polling_own_window(void)
{
    for (int all = 0; all < 2; all++) {
        window_t window = zeroed_window(WINDOW_CREATE, sizeof(int));
        int flag = job_layout.leads;
        if (job_layout.leads) {
            sleep_seconds(0.02);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job_layout.partner, 0, window.win);
            MPI_Put(&flag, 1, MPI_INT, job_layout.partner, 0, 1, MPI_INT, window.win);
            MPI_Win_unlock(job_layout.partner, window.win);
            window_count(&window, job_layout.partner, sizeof(flag));
        }
        while (job_layout.follows && !flag) {
            all ? MPI_Win_lock_all(0, window.win)
                : MPI_Win_lock(MPI_LOCK_SHARED, job.rank, 0, window.win);
            flag = *(int *) window.base;
            all ? MPI_Win_unlock_all(window.win) : MPI_Win_unlock(job.rank, window.win);
        }
        window_free(&window);
    }
}

static void update_computing_target(const window_t *window, int target)
{
    static int64_t ones[LONG_COUNT], old[LONG_COUNT];
    const int64_t expected = 3, desired = 7;
    int64_t found;
    MPI_Aint at = window_offset(window, target, 0);
    for (int i = 0; i < LONG_COUNT; i++) {
        ones[i] = 1;
    }
    for (int i = 0; i < expected; i++) {
        MPI_Win_lock(1 == i ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, window->win);
        MPI_Get_accumulate(ones, LONG_COUNT, MPI_INT64_T, old, LONG_COUNT, MPI_INT64_T, target, at,
                           LONG_COUNT, MPI_INT64_T, MPI_SUM, window->win);
        MPI_Win_unlock(target, window->win);
        EXPECT(i == old[0] && i == old[LONG_COUNT - 1], "fetched %lld", (long long) old[0]);
        window_count(window, target, 2 * sizeof(ones));
    }
    MPI_Win_lock_all(0, window->win);
    MPI_Compare_and_swap(&desired, &expected, &found, MPI_INT64_T, target, at, window->win);
    MPI_Win_unlock_all(window->win);
    EXPECT(expected == found, "the swap found %lld", (long long) found);
}

/* The target neither sleeps nor calls MPI until the last swap has changed its window. */
static void target_computes(void)
{
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = zeroed_window(kind, LONG_COUNT * sizeof(int64_t));
        if (job_layout.leads) {
            event_wait("computing", job_layout.partner);
            update_computing_target(&window, job_layout.partner);
        } else if (job_layout.follows) {
            event_send("computing", job_layout.partner);
            while (7 != *(volatile int64_t *) window.base) {
            }
        }
        window_free(&window);
    }
}

#define TRIES 200

/* Counts what rank 0 sends. A few messages of the core's own may come on top. */
static void expect_messages(count_t *before, count_t each, const char *what)
{
    count_t sent = counter("send_messages") - *before;
    EXPECT(sent >= each * TRIES && sent <= each * TRIES + 4, "%s took %llu messages in %d tries",
           what, sent, TRIES);
    *before += sent;
}

static void count_round_trips(const window_t *window, int target)
{
    int64_t one = 1, old;
    count_t before = counter("send_messages"), atomics = counter("atomics");
    for (int i = 0; i < TRIES; i++) {
        MPI_Win_lock_all(0, window->win);
        MPI_Win_flush_all(window->win);
        MPI_Win_unlock_all(window->win);
    }
    expect_messages(&before, 0, "an epoch with no access");
    for (int i = 0; i < TRIES; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->win);
        MPI_Put(&one, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, window->win);
        MPI_Win_unlock(target, window->win);
    }
    expect_messages(&before, 2, "lock, put and unlock");
    MPI_Win_lock(MPI_LOCK_SHARED, target, MPI_MODE_NOCHECK, window->win);
    for (int i = 0; i < TRIES; i++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, 0, MPI_SUM, window->win);
        MPI_Win_flush(target, window->win);
        MPI_Compare_and_swap(&one, &one, &old, MPI_INT64_T, target, 0, window->win);
        MPI_Win_flush(target, window->win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_SUM, window->win);
        MPI_Win_flush(target, window->win);
    }
    expect_messages(&before, 3, "three atomic operations with flushes");
    MPI_Win_unlock(target, window->win);
    EXPECT(counter("atomics") - atomics == (count_t) 3 * TRIES, "the counter of atomics is wrong");
    window_count(window, target, sizeof(one) * 4 * TRIES);
}

static void round_trips(void)
{
    window_t window = zeroed_window(WINDOW_CREATE, sizeof(int64_t));
    if (0 == job.rank) {
        count_round_trips(&window, job_layout.next);
    }
    window_free(&window);
}

const test_t epoch_tests[] = {
    {"epochs.order", accumulates_keep_their_order, 0},
    {"epochs.requests", requests, 0},
    {"epochs.sync_errors", calls_outside_their_epoch, 0},
    {"epochs.range_errors", accesses_outside_the_window, 0},
    {"epochs.polling", polling_own_window, 0},
    {"epochs.fair", locks_are_granted_in_order, TEST_BY_NAME},
    {"epochs.overtaking", readers_and_writers, TEST_BY_NAME},
    {"epochs.computing", target_computes, TEST_BY_NAME},
    {"epochs.round_trips", round_trips, TEST_BY_NAME},
    {0},
};
