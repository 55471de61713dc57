/* Puts, gets and atomics from rank 0 to a window of rank 1, which makes no MPI call. With polls=0
 * neither does rank 0, so its service thread must run the completions. */
#include "client.h"

#include <string.h>
#include <sys/mman.h>

enum {
    DATA_SIZE = 300000,
    ADDEND = 3
};

typedef struct {
    uint64_t word;
    char data[DATA_SIZE];
} memory_t;

typedef struct {
    uint64_t address;
    mca_btl_ib_keys_t keys;
} window_t;

static memory_t *memory;
static mca_btl_ib_region_t *region;
static window_t window;
static mca_btl_ib_completion_t completion;
static atomic_int rounds_done;
static int on_service_thread;

static size_t size_of(int round)
{
    return 0 == round ? DATA_SIZE : 1 + random_size(0, round, DATA_SIZE - 1);
}

static void note_completion(void)
{
    EXPECT(!completion.failed, "an operation of round %d failed", rounds_done);
    on_service_thread += !on_main_thread();
}

static mca_btl_ib_operation_t operation_at(size_t offset, void (*done)(mca_btl_ib_completion_t *))
{
    completion = (mca_btl_ib_completion_t){.done = done, .background = true};
    /* In every other round the data goes through a bounce buffer. */
    bool bounced = 1 == rounds_done % 2 && offsetof(memory_t, data) == offset;
    return (mca_btl_ib_operation_t){.endpoint = peer,
                                    .local = (char *) memory + offset,
                                    .region = bounced ? NULL : region,
                                    .remote = window.address + offset,
                                    .keys = &window.keys,
                                    .completion = &completion};
}

/* A round is a put, a get of the same bytes, an addition, and a swap that adds one more. Each is
 * started by the completion of the one before. */
static uint64_t word_before(int round)
{
    return (uint64_t) round * (ADDEND + 1);
}

static void on_swap(mca_btl_ib_completion_t *done)
{
    (void) done;
    note_completion();
    EXPECT(word_before(rounds_done) + ADDEND == memory->word, "the swap found %llu",
           (count_t) memory->word);
    ++rounds_done;
}

static void on_add(mca_btl_ib_completion_t *done)
{
    (void) done;
    note_completion();
    EXPECT(word_before(rounds_done) == memory->word, "the addition found %llu",
           (count_t) memory->word);
    mca_btl_ib_operation_t swap = operation_at(offsetof(memory_t, word), on_swap);
    core->compare_swap(&swap, word_before(rounds_done) + ADDEND, word_before(rounds_done + 1));
}

static void on_get(mca_btl_ib_completion_t *done)
{
    (void) done;
    note_completion();
    payload_check(memory->data, size_of(rounds_done), 0, rounds_done);
    verdict_count(1, 2 * size_of(rounds_done));
    memory->word = UINT64_MAX;
    mca_btl_ib_operation_t add = operation_at(offsetof(memory_t, word), on_add);
    core->fetch_add(&add, ADDEND);
}

static void on_put(mca_btl_ib_completion_t *done)
{
    (void) done;
    note_completion();
    memset(memory->data, GUARD_BYTE, size_of(rounds_done));
    mca_btl_ib_operation_t get = operation_at(offsetof(memory_t, data), on_get);
    core->get(&get, size_of(rounds_done));
}

static void run_rounds(int rounds, bool polls)
{
    for (int round = 0; round < rounds; round++) {
        /* Now and then for so long that the service thread has nothing left to look at. */
        sleep_seconds(0 == round % 4 ? 0.05 : 0);
        payload_fill(memory->data, size_of(round), 0, round);
        mca_btl_ib_lock(core);
        mca_btl_ib_operation_t put = operation_at(offsetof(memory_t, data), on_put);
        core->put(&put, size_of(round));
        mca_btl_ib_unlock(core);
        await_count(&rounds_done, round + 1, polls);
    }
    EXPECT(polls || 4 * rounds == on_service_thread, "the service thread ran %d completions",
           on_service_thread);
}

void rdma(void)
{
    int rounds = argument("count");
    client_open();
    memory = (memory_t *) map_pages(sizeof(*memory));
    unsigned remote = BTL_IB_REMOTE_READ | BTL_IB_REMOTE_WRITE | BTL_IB_REMOTE_ATOMIC;
    region = core->register_memory(memory, sizeof(*memory),
                                   BTL_IB_LOCAL_WRITE | (1 == job.rank ? remote : 0));
    REQUIRE(NULL != region);
    window = (window_t){(uintptr_t) memory, region->keys};
    MPI_Bcast(&window, sizeof(window), MPI_BYTE, 1, job.comm);
    if (0 == job.rank) {
        event_wait("computing", 1);
        run_rounds(rounds, argument("polls"));
        event_send("finished", 1);
    } else {
        event_send("computing", 0);
        event_wait("finished", 0);
    }
    /* A large message, so that the BTL uses the same connections for RDMA. */
    exchange_checked(peer_rank, peer_rank, 0, MIB, 1);
    if (1 == job.rank) {
        payload_check(memory->data, size_of(rounds - 1), 0, rounds - 1);
        EXPECT(word_before(rounds) == memory->word, "the word is %llu", (count_t) memory->word);
    }
    core->deregister(region);
    REQUIRE(0 == munmap(memory, sizeof(*memory)));
}
