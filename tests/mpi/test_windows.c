/* The memory behind windows: attached, read-only, shared, too large to pin; and their making. */
#include "harness/counters.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Where the next rank has what this one has at `own`. */
static MPI_Aint address_at_next(const void *own)
{
    MPI_Aint here, there;
    MPI_Get_address(own, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, job_layout.previous, 0, &there, 1, MPI_AINT, job_layout.next,
                 0, job.comm, MPI_STATUS_IGNORE);
    return there;
}

static void get_checked(MPI_Win win, MPI_Aint at, size_t size, int id)
{
    unsigned char *in = buffer_new(size, id);
    MPI_Win_fence(0, win);
    MPI_Get(in, (int) size, MPI_BYTE, job_layout.next, at, (int) size, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    payload_check(in, size, job_layout.next, id);
    verdict_count(job_layout.next, size);
    buffer_free(in, size);
}

static void put_checked(MPI_Win win, MPI_Aint at, const void *own, size_t size, int id)
{
    unsigned char *out = buffer_new(size, id);
    payload_fill(out, size, job.rank, id);
    MPI_Win_fence(0, win);
    MPI_Put(out, (int) size, MPI_BYTE, job_layout.next, at, (int) size, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    payload_check(own, size, job_layout.previous, id);
    verdict_count(job_layout.next, size);
    buffer_free(out, size);
}

static void many_attachments(void)
{
    const int count = scaled(100000, 1000);
    int64_t(*cells)[2] = allocate(count, sizeof(*cells)), *in = allocate(count, sizeof(*in));
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, job.comm, &win);
    for (int i = 0; i < count; i++) {
        cells[i][0] = (int64_t) job.rank * count + i;
        MPI_Win_attach(win, cells[i], sizeof(int64_t));
    }
    MPI_Aint first = address_at_next(cells);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < count; i++) {
        MPI_Get(&in[i], 1, MPI_INT64_T, job_layout.next, first + i * (MPI_Aint) sizeof(*cells), 1,
                MPI_INT64_T, win);
    }
    MPI_Win_unlock_all(win);
    verdict_count(job_layout.next, count * sizeof(*in));
    MPI_Barrier(job.comm);
    for (int i = 0; i < count; i++) {
        EXPECT((int64_t) job_layout.next * count + i == in[i], "region %d gave a wrong value", i);
        MPI_Win_detach(win, cells[i]);
    }
    MPI_Win_free(&win);
    free(in);
    free(cells);
}

static void across_attachments(void)
{
    const size_t half = 64 * KIB;
    unsigned char *both = buffer_new(2 * half, 0);
    MPI_Win win;
    int class;
    MPI_Win_create_dynamic(MPI_INFO_NULL, job.comm, &win);
    MPI_Win_attach(win, both, (MPI_Aint) half);
    MPI_Win_attach(win, both + half, (MPI_Aint) half);
    for (size_t size = 2; size <= half; size *= 32) {
        unsigned char *middle = both + half - size / 2;
        put_checked(win, address_at_next(middle), middle, size, 1);
    }
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Win_attach(win, both + half - 1, 2), &class);
    EXPECT(MPI_ERR_RMA_ATTACH == class, "an overlapping attachment gave class %d", class);
    EXPECT(MPI_SUCCESS != MPI_Win_detach(win, both + 1), "detached what was never attached");
    MPI_Win_free(&win);
    buffer_free(both, 2 * half);
}

/* The same address has new pages each time, so an old key would read old bytes, or fail. */
static void attached_again(void)
{
    const size_t size = 256 * KIB;
    unsigned char *pages = map_pages(size);
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, job.comm, &win);
    for (int id = 0; id < 3; id++) {
        payload_fill(pages, size, job.rank, id);
        MPI_Win_attach(win, pages, (MPI_Aint) size);
        get_checked(win, address_at_next(pages), size, id);
        MPI_Win_detach(win, pages);
        REQUIRE(0 == madvise(pages, size, MADV_DONTNEED));
    }
    MPI_Win_free(&win);
    munmap(pages, size);
}

static void read_only(void)
{
    const size_t size = 300 * KIB;
    unsigned char *pages = map_pages(size);
    MPI_Win win;
    payload_fill(pages, size, job.rank, 0);
    REQUIRE(0 == mprotect(pages, size, PROT_READ));
    MPI_Win_create(pages, (MPI_Aint) size, 1, MPI_INFO_NULL, job.comm, &win);
    get_checked(win, 0, size, 0);
    MPI_Win_free(&win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, job.comm, &win);
    MPI_Win_attach(win, pages, (MPI_Aint) size);
    get_checked(win, address_at_next(pages), size, 0);
    MPI_Win_free(&win);
    munmap(pages, size);
}

/* For a locked-memory limit of 4 MiB. */
static void four_times_the_limit(void)
{
    for (window_kind_t kind = 0; kind < WINDOW_DYNAMIC; kind++) {
        window_t window = window_new(kind, 16 * MIB);
        put_checked(window.win, 0, window.base, window.size, 1);
        payload_fill(window.base, window.size, job.rank, 2);
        get_checked(window.win, 0, window.size, 2);
        window_free(&window);
    }
}

/* Two communicators with the same context id make windows at the same time, on the same hosts. */
static void in_both_halves(void)
{
    MPI_Comm half;
    int rank, size;
    MPI_Comm_split(job.comm, job.rank % 2, job.rank, &half);
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &size);
    for (int round = 0; round < scaled(30, 3); round++) {
        int *word, value = 2 * round + job.rank % 2;
        MPI_Win win;
        MPI_Barrier(job.comm);
        MPI_Win_allocate(sizeof(*word), 1, MPI_INFO_NULL, half, &word, &win);
        MPI_Win_fence(0, win);
        MPI_Put(&value, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        verdict_count((rank + 1) % size * 2 + job.rank % 2, sizeof(value));
        MPI_Barrier(job.comm);
        EXPECT(value == *word, "round %d left %d", round, *word);
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&half);
}

/* Every rank swaps a word of rank 0's, which lies in the memory of a shared window. */
static void swaps_in_shared_memory(void)
{
    const int each = scaled(2000, 50);
    MPI_Comm host;
    MPI_Win shared, win;
    int64_t *word, guess = 0, old;
    MPI_Comm_split_type(job.comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Win_allocate_shared(sizeof(*word), 1, MPI_INFO_NULL, host, &word, &shared);
    *word = 0;
    MPI_Win_create(word, sizeof(*word), 1, MPI_INFO_NULL, job.comm, &win);
    MPI_Win_lock_all(0, win);
    for (int done = 0; done < each; done += old == guess, guess = old + (old == guess)) {
        int64_t value = guess + 1;
        MPI_Compare_and_swap(&value, &guess, &old, MPI_INT64_T, 0, 0, win);
        MPI_Win_flush(0, win);
        verdict_count(0, sizeof(value));
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    EXPECT(0 != job.rank || (int64_t) each * job.size == *word, "counted %lld", (long long) *word);
    MPI_Win_free(&shared);
    MPI_Comm_free(&host);
}

static void expect_hint(MPI_Win win, const char *key, const char *wanted)
{
    char value[MPI_MAX_INFO_VAL + 1] = "";
    int found;
    MPI_Info info;
    MPI_Win_get_info(win, &info);
#if MPI_VERSION >= 4
    MPI_Info_get_string(info, key, &(int){sizeof(value)}, value, &found);
#else
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
#endif
    EXPECT(0 == strcmp(value, wanted), "%s is '%s', not '%s'", key, value, wanted);
    MPI_Info_free(&info);
}

static void hints_and_attributes(void)
{
    MPI_Info info;
    MPI_Win win;
    char *base, *told_base;
    MPI_Aint *size;
    int *model, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Win_allocate(job.rank, 1, info, job.comm, &base, &win);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &told_base, &found);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &size, &found);
    MPI_Win_get_attr(win, MPI_WIN_MODEL, &model, &found);
    EXPECT(base == told_base && job.rank == *size && MPI_WIN_UNIFIED == *model, "wrong attributes");
    expect_hint(win, "accumulate_ordering", "none");
    expect_hint(win, "accumulate_ops", "same_op_no_op");
    expect_hint(win, "no_locks", "false");
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_set_info(win, info);
    expect_hint(win, "no_locks", "true");
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    EXPECT(MPI_SUCCESS != MPI_Win_lock_all(0, win), "locked a window without locks");
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

/* If only the rank that has no memory returned, the others would wait for it for ever. */
static void one_rank_has_no_memory(void)
{
    MPI_Comm comm;
    MPI_Win win;
    char *base;
    MPI_Comm_dup(job.comm, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int error = MPI_Win_allocate(0 == job.rank ? PTRDIFF_MAX - MIB : 8, 1, MPI_INFO_NULL, comm,
                                 &base, &win);
    EXPECT(MPI_SUCCESS != error, "allocated half of the address space");
    MPI_Comm_free(&comm);
}

/* The ranks leave different windows, in the middle of an epoch. */
static void left_for_finalize(void)
{
    window_t window = window_new(WINDOW_ALLOCATE, sizeof(int));
    int one = 1;
    MPI_Win_lock(MPI_LOCK_SHARED, job_layout.next, 0, window.win);
    MPI_Accumulate(&one, 1, MPI_INT, job_layout.next, 0, 1, MPI_INT, MPI_SUM, window.win);
    MPI_Win_flush(job_layout.next, window.win);
    window_count(&window, job_layout.next, sizeof(one));
    if (0 == job.rank) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &window.win);
    }
    free(window.starts);
}

const test_t window_tests[] = {
    {"windows.attach_many", many_attachments, 0},
    {"windows.across_regions", across_attachments, 0},
    {"windows.attach_again", attached_again, 0},
    {"windows.read_only", read_only, 0},
    {"windows.shared_swaps", swaps_in_shared_memory, 0},
    {"windows.hints", hints_and_attributes, TEST_IDLE},
    {"windows.halves", in_both_halves, TEST_BY_NAME},
    {"windows.over_limit", four_times_the_limit, TEST_BY_NAME},
    {"windows.no_memory", one_rank_has_no_memory, TEST_IDLE | TEST_BY_NAME},
    {"windows.left", left_for_finalize, TEST_BY_NAME},
    {0},
};
