/* Buffers in unusual places, under a locked-memory limit, and across fork. */
#include "harness/counters.h"
#include "harness/message.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (192 * KIB)

/* One message each way of eager size and of RDMA size, from data that is already in place. */
static void shift_filled(const void *out, int id)
{
    const size_t sizes[] = {1000, SIZE};
    for (int i = 0; i < LENGTH(sizes); i++) {
        message_t incoming = message_receive(job_layout.previous, 0, sizes[i], id);
        MPI_Send(out, (int) sizes[i], MPI_BYTE, job_layout.next, 0, job.comm);
        message_finish(&incoming);
    }
}

static void on_the_stack(void)
{
    unsigned char out[SIZE], in[SIZE];
    for (int id = 0; id < 3; id++) {
        shift_buffers(out, in, SIZE - (size_t) id, 0, id);
    }
}

/* The pages turn writable later, so the first registration no longer covers their use. */
static void read_only(void)
{
    unsigned char *pages = map_pages(SIZE), *other = map_pages(SIZE);
    payload_fill(pages, SIZE, job.rank, 0);
    REQUIRE(0 == mprotect(pages, SIZE, PROT_READ));
    shift_filled(pages, 0);
    REQUIRE(0 == mprotect(pages, SIZE, PROT_READ | PROT_WRITE));
    shift_buffers(other, pages, SIZE, 0, 1);
    munmap(other, SIZE);
    munmap(pages, SIZE);
}

static unsigned char *map_file(FILE *file, int protection, int sharing)
{
    void *pages = mmap(NULL, SIZE, protection, sharing, fileno(file), 0);
    REQUIRE(MAP_FAILED != pages);
    return pages;
}

static void file_backed(void)
{
    const int sharings[] = {MAP_PRIVATE, MAP_SHARED};
    unsigned char *data = buffer_new(SIZE, 0);
    FILE *file = tmpfile();
    REQUIRE(NULL != file);
    payload_fill(data, SIZE, job.rank, 0);
    REQUIRE(SIZE == pwrite(fileno(file), data, SIZE, 0));

    for (int i = 0; i < LENGTH(sharings); i++) {
        unsigned char *pages = map_file(file, PROT_READ, sharings[i]);
        shift_filled(pages, 0);
        munmap(pages, SIZE);
        pages = map_file(file, PROT_READ | PROT_WRITE, sharings[i]);
        shift_buffers(data, pages, SIZE, 0, 1 + i);
        munmap(pages, SIZE);
    }
    /* What the shared mapping received, last, must be in the file. */
    REQUIRE(SIZE == pread(fileno(file), data, SIZE, 0));
    payload_check(data, SIZE, job_layout.previous, LENGTH(sharings));
    fclose(file);
    buffer_free(data, SIZE);
}

static void shift_within(unsigned char *out, unsigned char *in, size_t size, int id)
{
    memset(in - 1, GUARD_BYTE, size + 2);
    shift_buffers(out, in, size, 0, id);
    guard_check(in - 1, 1);
    guard_check(in + size, 1);
}

static void unaligned(void)
{
    const size_t offsets[] = {1, 2, 3, 7, 63, 2049, 4095, 4096, 4097};
    unsigned char *out = map_pages(SIZE), *in = map_pages(SIZE);
    for (int id = 0; id < LENGTH(offsets); id++) {
        size_t offset = offsets[id], other = offsets[LENGTH(offsets) - 1 - id];
        shift_within(out + other, in + offset, 32 * KIB - offset + (size_t) id % 3, id);
    }
    munmap(in, SIZE);
    munmap(out, SIZE);
}

/* Ranges inside, around and across earlier ones, which were registered for the other direction. */
static void overlapping(void)
{
    const size_t half = 4 * SIZE;
    unsigned char *area = map_pages(2 * half);
    for (int id = 0; id < scaled(100, 16); id++) {
        size_t size = 10000 + random_size(-1, id, SIZE);
        unsigned char *low = area + 1 + random_value(job.rank, id) % (half - size - 2);
        unsigned char *high = area + half + 1 + random_value(job.rank, -id) % (half - size - 2);
        shift_within(0 == id % 2 ? low : high, 0 == id % 2 ? high : low, size, id);
    }
    munmap(area, 2 * half);
}

/* In a 32-bit process these addresses are negative as signed numbers. */
static void above_2_gib(void)
{
    const uintptr_t wanted = 0xa0000000;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    unsigned char *pages = mmap((void *) wanted, 2 * SIZE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(MAP_FAILED != pages && (uintptr_t) pages > INT32_MAX);
    shift_buffers(pages, pages + SIZE, SIZE, 0, 0);
    munmap(pages, 2 * SIZE);
}

/* The child checks its copy of the buffer, spoils it, and lives until the pipe closes. */
static pid_t fork_child(unsigned char *out, int id, int *pipe_end)
{
    int ends[2];
    REQUIRE(0 == pipe(ends));
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (0 == child) {
        int before = verdict_failures();
        char byte;
        close(ends[1]);
        payload_check(out, SIZE, job.rank, id);
        memset(out, 0, SIZE / 2);
        _exit(0 == read(ends[0], &byte, 1) && before == verdict_failures() ? 0 : 1);
    }
    close(ends[0]);
    *pipe_end = ends[1];
    return child;
}

static void run_commands(void)
{
    char line[16] = "";
    // NOLINTBEGIN(cert-env33-c)
    int status = system("exit 7");
    FILE *output = popen("echo hello", "r");
    // NOLINTEND(cert-env33-c)
    REQUIRE(NULL != output);
    EXPECT(WIFEXITED(status) && 7 == WEXITSTATUS(status), "system returned %d", status);
    EXPECT(NULL != fgets(line, sizeof(line), output) && 0 == strcmp(line, "hello\n"),
           "popen read \"%s\"", line);
    EXPECT(0 == pclose(output), "the command behind popen failed");
}

/* While a child shares the pages, a store must not part the parent from its registrations. */
static void fork_during_transfers(void)
{
    unsigned char *out = buffer_new(SIZE, 0), *in = buffer_new(SIZE, 0);
    shift_buffers(out, in, SIZE, 0, -1);
    for (int id = 0; id < scaled(8, 2); id += 2) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        int pipe_end, status;
        payload_fill(out, SIZE, job.rank, id);
        MPI_Irecv(in, SIZE, MPI_BYTE, job_layout.previous, 0, job.comm, &requests[0]);
        MPI_Isend(out, SIZE, MPI_BYTE, job_layout.next, 0, job.comm, &requests[1]);
        make_progress();
        pid_t child = fork_child(out, id, &pipe_end);
        run_commands();
        MPI_Waitall(2, requests, statuses);
        check_received(in, SIZE, job_layout.previous, id, &statuses[0]);

        memset(in, 0, SIZE);
        shift_buffers(out, in, SIZE, 0, id + 1);
        exchange_checked(job_layout.next, job_layout.previous, 0, 100, id);
        close(pipe_end);
        REQUIRE(child == waitpid(child, &status, 0));
        EXPECT(0 == status, "the child ended with status %d", status);
    }
    buffer_free(in, SIZE);
    buffer_free(out, SIZE);
}

/* Root is exempt from the limit. The raw call is because sanitizers make mlock do nothing. */
static void expect_limit_in_force(void)
{
    const size_t too_much = 16 * MIB;
    struct rlimit limit;
    unsigned char *pages = map_pages(too_much);
    REQUIRE(0 == getrlimit(RLIMIT_MEMLOCK, &limit));
    EXPECT(0 != syscall(SYS_mlock, pages, too_much),
           "this test needs a locked-memory limit under 16 MiB, and no CAP_IPC_LOCK");
    EXPECT(counter("pinned_bytes") <= limit.rlim_cur, "pinned_bytes is over the limit");
    munmap(pages, too_much);
}

/* The buffers stay mapped, so only eviction can make room for the next. */
static void many_buffers_under_limit(void)
{
    const size_t size = 64 * KIB, stride = 2 * size;
    int count = scaled(4000, 200);
    unsigned char *area = map_pages((size_t) count * stride);
    for (int id = 0; id < count; id += 2) {
        unsigned char *out = area + (size_t) id * stride;
        shift_buffers(out, out + stride, size, 0, id);
    }
    expect_limit_in_force();
    munmap(area, (size_t) count * stride);
}

/* Each would fit under the limit, but not all at once, and none can be evicted. */
static void outstanding_under_limit(void)
{
    message_t messages[24];
    for (int id = 0; id < LENGTH(messages); id += 2) {
        messages[id] = message_send(job_layout.next, 0, MIB, id);
        messages[id + 1] = message_receive(job_layout.previous, 0, MIB, id);
    }
    messages_finish(messages, LENGTH(messages));
    expect_limit_in_force();
}

static void message_over_limit(void)
{
    size_t size = (size_t) scaled(256, 20) * MIB;
    if (0 == job.rank) {
        send_checked(job_layout.partner, 0, size, 0);
    } else if (0 == job_layout.partner) {
        receive_checked(0, 0, size, 0);
    }
    expect_limit_in_force();
}

/* The window leaves no room to pin the origin's buffers whole, and osc/rdma cannot copy. */
static void one_sided_under_limit(void)
{
    const size_t size = 2 * MIB + 5;
    int target = job_layout.next, count = (int) size;
    window_t window = window_new(WINDOW_CREATE, 2 * size);
    unsigned char *out = buffer_new(size, 1), *in = buffer_new(size, 2);
    payload_fill(out, size, job.rank, 0);
    payload_fill(window.base + size, size, job.rank, 1);
    MPI_Win_fence(0, window.win);
    MPI_Put(out, count, MPI_BYTE, target, 0, count, MPI_BYTE, window.win);
    MPI_Get(in, count, MPI_BYTE, target, count, count, MPI_BYTE, window.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    payload_check(window.base, size, job_layout.previous, 0);
    payload_check(in, size, target, 1);
    window_count(&window, target, 2 * size);
    expect_limit_in_force();
    buffer_free(in, size);
    buffer_free(out, size);
    window_free(&window);
}

const test_t memory_tests[] = {
    {"memory.stack", on_the_stack, 0},
    {"memory.read_only", read_only, 0},
    {"memory.file_backed", file_backed, 0},
    {"memory.unaligned", unaligned, 0},
    {"memory.overlapping", overlapping, 0},
    {"memory.above_2_gib", above_2_gib, 0},
    {"memory.fork", fork_during_transfers, 0},
    {"memlock.many_buffers", many_buffers_under_limit, 0},
    {"memlock.outstanding", outstanding_under_limit, 0},
    {"memlock.large_message", message_over_limit, 0},
    {"memlock.one_sided", one_sided_under_limit, 0},
    {0},
};
