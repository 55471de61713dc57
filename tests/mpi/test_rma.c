/* Puts and gets, in every kind of window and every way to synchronise. */
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <stdlib.h>
#include <string.h>

#define MARGIN ((size_t) 64)

typedef enum {
    FENCE,
    PSCW,
    LOCK,
    LOCK_ALL
} sync_t;

static MPI_Group group_of(int rank)
{
    MPI_Group all, one;
    MPI_Comm_group(job.comm, &all);
    MPI_Group_incl(all, 1, &rank, &one);
    MPI_Group_free(&all);
    return one;
}

/* Every rank accesses the next one. */
static void epoch_open(sync_t sync, MPI_Win win)
{
    MPI_Barrier(job.comm);
    if (FENCE == sync) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (PSCW == sync) {
        MPI_Group origin = group_of(job_layout.previous), target = group_of(job_layout.next);
        MPI_Win_post(origin, 0, win);
        MPI_Win_start(target, 0, win);
        MPI_Group_free(&target);
        MPI_Group_free(&origin);
    } else if (LOCK == sync) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job_layout.next, 0, win);
    } else {
        MPI_Win_lock_all(0, win);
    }
}

/* Afterwards the target may read its window. No extra barrier hides a put that is late. */
static void epoch_close(sync_t sync, MPI_Win win)
{
    if (FENCE == sync) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (PSCW == sync) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else if (LOCK == sync) {
        MPI_Win_unlock(job_layout.next, win);
        exchange_checked(job_layout.next, job_layout.previous, 0, 0, 0);
    } else {
        MPI_Win_flush(job_layout.next, win);
        exchange_checked(job_layout.next, job_layout.previous, 0, 0, 0);
        MPI_Win_sync(win);
    }
}

/* The window's first half takes a put, and its second half serves a get. */
static void put_and_get(const window_t *window, sync_t sync, size_t size, int id)
{
    int target = job_layout.next;
    size_t put_at = MARGIN + (size_t) id % 8, get_at = window->size / 2 + put_at;
    unsigned char *out = buffer_new(size, id), *in = buffer_new(size, id / 3);
    memset(window->base, GUARD_BYTE, put_at + size + MARGIN);
    payload_fill(window->base + get_at, size, job.rank, -id);
    payload_fill(out, size, job.rank, id);

    epoch_open(sync, window->win);
    MPI_Put(out, (int) size, MPI_BYTE, target, window_offset(window, target, put_at), (int) size,
            MPI_BYTE, window->win);
    MPI_Get(in, (int) size, MPI_BYTE, target, window_offset(window, target, get_at), (int) size,
            MPI_BYTE, window->win);
    epoch_close(sync, window->win);

    payload_check(window->base + put_at, size, job_layout.previous, id);
    guard_check(window->base, put_at);
    guard_check(window->base + put_at + size, MARGIN);
    payload_check(in, size, target, -id);
    window_count(window, target, 2 * size);
    if (LOCK_ALL == sync) {
        MPI_Win_unlock_all(window->win);
    }
    buffer_free(in, size);
    buffer_free(out, size);
}

static void in_every_window(sync_t sync)
{
    const size_t largest = (size_t) scaled(1200, 300) * KIB + 8;
    const size_t sizes[] = {1, 8, 61, 257, 4096, 9001, largest};
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = window_new(kind, 2 * (largest + 3 * MARGIN));
        for (int i = 0; i < LENGTH(sizes); i++) {
            put_and_get(&window, sync, sizes[i], 1 + i + (int) kind * LENGTH(sizes));
        }
        window_free(&window);
    }
}

static void with_fence(void)
{
    in_every_window(FENCE);
}

static void with_pscw(void)
{
    in_every_window(PSCW);
}

static void with_lock(void)
{
    in_every_window(LOCK);
}

static void with_lock_all(void)
{
    in_every_window(LOCK_ALL);
}

/* Far more operations than a queue holds, to every rank, this one and its host's included. */
static void many_outstanding(void)
{
    const size_t piece = 24;
    const int each = 1 + scaled(4000, 600) / job.size, total = each * job.size;
    window_t window = window_new(WINDOW_CREATE, (size_t) total * piece);
    unsigned char *out = buffer_new(window.size, 0), *in = buffer_new(window.size, 0);
    MPI_Request *gets = allocate((size_t) total, sizeof(MPI_Request));

    MPI_Win_lock_all(0, window.win);
    for (int i = 0; i < total; i++) {
        int target = i % job.size, slot = job.rank * each + i / job.size;
        payload_fill(out + (size_t) i * piece, piece, target, slot);
        MPI_Put(out + (size_t) i * piece, (int) piece, MPI_BYTE, target, slot * (MPI_Aint) piece,
                (int) piece, MPI_BYTE, window.win);
        window_count(&window, target, 2 * piece);
    }
    MPI_Win_flush_all(window.win);
    for (int i = 0; i < total; i++) {
        int target = i % job.size, slot = job.rank * each + i / job.size;
        MPI_Rget(in + (size_t) i * piece, (int) piece, MPI_BYTE, target, slot * (MPI_Aint) piece,
                 (int) piece, MPI_BYTE, window.win, &gets[i]);
    }
    MPI_Waitall(total, gets, MPI_STATUSES_IGNORE);
    EXPECT(0 == memcmp(in, out, window.size), "gets did not return what was put");
    MPI_Win_unlock_all(window.win);

    MPI_Barrier(job.comm);
    for (int slot = 0; slot < total; slot++) {
        payload_check(window.base + (size_t) slot * piece, piece, job.rank, slot);
    }
    free(gets);
    buffer_free(in, window.size);
    buffer_free(out, window.size);
    window_free(&window);
}

static void strided_put_and_get(void)
{
    const int blocks = 100, length = 50, stride = 64, size = blocks * length;
    window_t window = window_new(WINDOW_CREATE, (size_t) blocks * (size_t) stride);
    unsigned char *out = buffer_new((size_t) size, 1), *in = buffer_new((size_t) size, 2);
    MPI_Datatype strided;
    MPI_Type_vector(blocks, length, stride, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    for (int i = 0; i < blocks; i++) {
        payload_fill(out + (ptrdiff_t) i * length, (size_t) length, job.rank, i);
    }

    MPI_Win_fence(0, window.win);
    MPI_Put(out, size, MPI_BYTE, job_layout.next, 0, 1, strided, window.win);
    MPI_Win_fence(0, window.win);
    MPI_Get(in, size, MPI_BYTE, job_layout.next, 0, 1, strided, window.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);

    for (int i = 0; i < blocks; i++) {
        const unsigned char *block = window.base + (ptrdiff_t) i * stride;
        payload_check(block, (size_t) length, job_layout.previous, i);
        guard_check(block + length, (size_t) (stride - length));
    }
    EXPECT(0 == memcmp(in, out, (size_t) size), "the get did not return what was put");
    window_count(&window, job_layout.next, 2 * (size_t) size);
    MPI_Type_free(&strided);
    buffer_free(in, (size_t) size);
    buffer_free(out, (size_t) size);
    window_free(&window);
}

/* Puts from other hosts land in a shared window, where the target's neighbours load them. */
static void into_shared_window(void)
{
    const size_t size = 20000;
    MPI_Comm host;
    MPI_Win shared, win;
    unsigned char *base, *out = buffer_new(size, 0);
    int local_ranks, unit;
    MPI_Comm_split_type(job.comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &local_ranks);
    int *owners = allocate((size_t) local_ranks, sizeof(*owners));
    MPI_Allgather(&job.rank, 1, MPI_INT, owners, 1, MPI_INT, host);
    MPI_Win_allocate_shared((MPI_Aint) size, 1, MPI_INFO_NULL, host, &base, &shared);
    MPI_Win_create(base, (MPI_Aint) size, 1, MPI_INFO_NULL, job.comm, &win);

    payload_fill(out, size, job_layout.next, 0);
    MPI_Win_fence(0, win);
    MPI_Put(out, (int) size, MPI_BYTE, job_layout.next, 0, (int) size, MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    verdict_count(job_layout.next, size);

    MPI_Win_fence(0, shared);
    for (int local = 0; local < local_ranks; local++) {
        MPI_Aint length;
        MPI_Win_shared_query(shared, local, &length, &unit, &base);
        payload_check(base, size, owners[local], 0);
    }
    MPI_Win_free(&win);
    MPI_Win_free(&shared);
    MPI_Comm_free(&host);
    free(owners);
    buffer_free(out, size);
}

#define PASSIVE_SIZE  5000
#define PASSIVE_FLOOD 2000

static void access_sleeping_target(const window_t *window)
{
    int target = job_layout.partner;
    message_t *sends = allocate(PASSIVE_FLOOD, sizeof(*sends));
    event_wait("asleep", target);
    for (int id = 0; id < PASSIVE_FLOOD; id++) {
        sends[id] = message_send(target, 0, 2000, id);
        make_progress();
    }

    unsigned char out[PASSIVE_SIZE];
    int64_t one = 1, fetched = 0;
    payload_fill(out, sizeof(out), job.rank, 0);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->win);
    MPI_Put(out, sizeof(out), MPI_BYTE, target, window_offset(window, target, sizeof(one)),
            sizeof(out), MPI_BYTE, window->win);
    MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, target, window_offset(window, target, 0), MPI_SUM,
                     window->win);
    MPI_Win_unlock(target, window->win);
    EXPECT(41 == fetched, "fetched %lld, not 41", (long long) fetched);
    window_count(window, target, sizeof(out) + sizeof(one));

    event_send("unlocked", target);
    messages_finish(sends, PASSIVE_FLOOD);
    free(sends);
}

/* The target returns to MPI only after the unlock, with its receive buffers long used up.
 * Run it before other one-sided tests to make this the first access. */
static void passive_target(void)
{
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = window_new(kind, sizeof(int64_t) + PASSIVE_SIZE);
        volatile int64_t *word = (int64_t *) window.base;
        *word = 41;
        MPI_Barrier(job.comm);
        if (job_layout.leads) {
            access_sleeping_target(&window);
        } else if (job_layout.follows) {
            event_send("asleep", job_layout.partner);
            event_wait("unlocked", job_layout.partner);
            EXPECT(42 == *word, "the word holds %lld, not 42", (long long) *word);
            payload_check(window.base + sizeof(*word), PASSIVE_SIZE, job_layout.partner, 0);
            for (int id = 0; id < PASSIVE_FLOOD; id++) {
                receive_checked(job_layout.partner, 0, 2000, id);
            }
        }
        window_free(&window);
    }
}

const test_t rma_tests[] = {
    {"rma.passive", passive_target, TEST_BY_NAME},
    {"rma.fence", with_fence, 0},
    {"rma.pscw", with_pscw, 0},
    {"rma.lock", with_lock, 0},
    {"rma.lock_all", with_lock_all, 0},
    {"rma.outstanding", many_outstanding, 0},
    {"rma.strided", strided_put_and_get, 0},
    {"rma.shared", into_shared_window, 0},
    {0},
};
