/* MPI_THREAD_MULTIPLE. Each thread uses its number as its tag. */
#include "harness/message.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <pthread.h>
#include <sys/mman.h>

#define THREADS   8
#define SLOT_SIZE (40 * KIB)

typedef struct {
    pthread_t handle;
    int number;
    void (*body)(int number);
} thread_t;

static pthread_barrier_t together;
static window_t window;

static void *thread_main(void *argument)
{
    const thread_t *thread = argument;
    pthread_barrier_wait(&together);
    thread->body(thread->number);
    /* An ending thread drops its stack's pages. If a registration lies next to them, OPAL's hook
     * takes a lock, and ThreadSanitizer, having forgotten the thread, crashes. */
    pthread_barrier_wait(&together);
    return NULL;
}

static void run_threads(void (*body)(int number))
{
    thread_t threads[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        threads[i] = (thread_t){.number = i, .body = body};
        REQUIRE(0 == pthread_create(&threads[i].handle, NULL, thread_main, &threads[i]));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i].handle, NULL);
    }
    pthread_barrier_destroy(&together);
}

static int rounds(int full, int quick)
{
    return 4 + scaled(full, quick) / job.size;
}

/* Half of the threads also race to make the first RDMA connection. */
static void send_to_all(int thread)
{
    exchange_with_all(thread, 0 == thread % 2 ? 100 : 20000, thread);
}

static void first_send(void)
{
    run_threads(send_to_all);
}

static void shift_random_size(int thread, int id)
{
    const size_t limit = (size_t) scaled(512, 128) * KIB;
    int previous = job_layout.previous;
    message_t incoming = message_receive(previous, thread, random_size(previous, id, limit), id);
    send_checked(job_layout.next, thread, random_size(job.rank, id, limit), id);
    message_finish(&incoming);
}

static void send_mixed_sizes(int thread)
{
    for (int round = 0; round < rounds(400, 40); round++) {
        shift_random_size(thread, round * THREADS + thread);
    }
}

static void mixed_sizes(void)
{
    run_threads(send_mixed_sizes);
}

/* The window holds a counter for all threads, then a slot for each. */
static void access_window(int thread)
{
    int target = job_layout.next;
    MPI_Aint slot = (MPI_Aint) (sizeof(int64_t) + (size_t) thread * SLOT_SIZE);
    for (int round = 0; round < rounds(100, 10); round++) {
        int id = round * THREADS + thread;
        size_t size = 1 + random_size(job.rank, id, SLOT_SIZE);
        unsigned char *out = buffer_new(size, id), *in = buffer_new(size, round);
        int64_t one = 1, old;
        payload_fill(out, size, job.rank, id);
        MPI_Put(out, (int) size, MPI_BYTE, target, slot, (int) size, MPI_BYTE, window.win);
        MPI_Win_flush(target, window.win);
        MPI_Get(in, (int) size, MPI_BYTE, target, slot, (int) size, MPI_BYTE, window.win);
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, 0, MPI_SUM, window.win);
        MPI_Win_flush(target, window.win);
        payload_check(in, size, job.rank, id);
        window_count(&window, target, 2 * size + sizeof(one));
        buffer_free(in, size);
        buffer_free(out, size);
        shift_random_size(thread, id);
    }
}

static void one_sided(void)
{
    window = window_new(WINDOW_CREATE, sizeof(int64_t) + THREADS * SLOT_SIZE);
    int64_t *count = (int64_t *) window.base, wanted = (int64_t) THREADS * rounds(100, 10);
    *count = 0;
    MPI_Barrier(job.comm);
    MPI_Win_lock_all(0, window.win);
    run_threads(access_window);
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(job.comm);
    EXPECT(wanted == *count, "counted %lld of %lld", (long long) *count, (long long) wanted);
    window_free(&window);
}

/* An address that one thread unmaps is soon another's, with other pages behind it. */
static void send_from_fresh_pages(int thread)
{
    const size_t size = 64 * KIB;
    for (int round = 0; round < rounds(100, 10); round++) {
        unsigned char *out = map_pages(size), *in = map_pages(size);
        shift_buffers(out, in, size, thread, round * THREADS + thread);
        munmap(in, size);
        munmap(out, size);
    }
}

static void remapping(void)
{
    run_threads(send_from_fresh_pages);
}

const test_t thread_tests[] = {
    {"threads.first_send", first_send, TEST_THREADS | TEST_FIRST},
    {"threads.mixed_sizes", mixed_sizes, TEST_THREADS},
    {"threads.one_sided", one_sided, TEST_THREADS},
    {"threads.remap", remapping, TEST_THREADS},
    {0},
};
