/* Collectives. Each records the least that any algorithm must move between hosts. */
#include "harness/message.h"
#include "harness/payload.h"

#include <stdlib.h>

/* Runs a collective at sizes up to the one where a block for every rank adds up to a few MiB. */
static void at_each_size(void (*collective)(size_t size, int root, int id))
{
    size_t largest = (size_t) scaled(2048, 400) * KIB / (size_t) job.size / 8 * 8;
    const size_t sizes[] = {8, 520, 9000, largest};
    for (int id = 0; id < LENGTH(sizes); id++) {
        collective(sizes[id], id % job.size, id);
    }
}

static void broadcast(size_t size, int root, int id)
{
    unsigned char *data = buffer_new(size, id);
    if (root == job.rank) {
        payload_fill(data, size, root, id);
        verdict_count(job_layout.next, size);
    }
    MPI_Bcast(data, (int) size, MPI_BYTE, root, job.comm);
    payload_check(data, size, root, id);
    buffer_free(data, size);
}

static void check_blocks(const unsigned char *blocks, size_t size, int id, bool record)
{
    for (int rank = 0; rank < job.size; rank++) {
        payload_check(blocks + (size_t) rank * size, size, rank, id);
        verdict_count(rank, record ? size : 0);
    }
}

static void gather_and_scatter(size_t size, int root, int id)
{
    size_t total = size * (size_t) job.size;
    unsigned char *out = buffer_new(size, id), *in = buffer_new(size, 0);
    unsigned char *all = buffer_new(total, id);
    payload_fill(out, size, job.rank, id);
    MPI_Gather(out, (int) size, MPI_BYTE, all, (int) size, MPI_BYTE, root, job.comm);
    if (root == job.rank) {
        check_blocks(all, size, id, true);
    }
    MPI_Scatter(all, (int) size, MPI_BYTE, in, (int) size, MPI_BYTE, root, job.comm);
    payload_check(in, size, job.rank, id);
    verdict_count(root, size);
    buffer_free(all, total);
    buffer_free(in, size);
    buffer_free(out, size);
}

static void allgather(size_t size, int root, int id)
{
    size_t total = size * (size_t) job.size;
    unsigned char *out = buffer_new(size, id), *all = buffer_new(total, id);
    payload_fill(out, size, job.rank, id);
    MPI_Allgather(out, (int) size, MPI_BYTE, all, (int) size, MPI_BYTE, job.comm);
    check_blocks(all, size, id, root == job.rank);
    buffer_free(all, total);
    buffer_free(out, size);
}

/* Blocking and nonblocking collectives use different algorithms; odd ids take the latter. */
static void alltoall(size_t size, int root, int id)
{
    (void) root;
    size_t total = size * (size_t) job.size;
    unsigned char *out = buffer_new(total, id), *in = buffer_new(total, 0);
    for (int rank = 0; rank < job.size; rank++) {
        payload_fill(out + (size_t) rank * size, size, job.rank, id * job.size + rank);
    }
    if (0 == id % 2) {
        MPI_Alltoall(out, (int) size, MPI_BYTE, in, (int) size, MPI_BYTE, job.comm);
    } else {
        MPI_Request request;
        MPI_Ialltoall(out, (int) size, MPI_BYTE, in, (int) size, MPI_BYTE, job.comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    check_blocks(in, size, id * job.size + job.rank, true);
    buffer_free(in, total);
    buffer_free(out, total);
}

/* The sum of the terms of ranks 0 to `ranks` - 1 must be in `sums`. */
static void check_sums(const char *what, const uint64_t *sums, int count, int ranks, int id)
{
    uint64_t weight = (uint64_t) ranks * (uint64_t) (ranks + 1) / 2;
    for (int i = 0; i < count; i++) {
        EXPECT(sums[i] == weight * random_value(id, i), "%s: element %d of %d is wrong", what, i,
               count);
    }
}

static void reductions(size_t size, int root, int id)
{
    int count = (int) (size / sizeof(uint64_t));
    uint64_t *terms = allocate(size, 1), *sums = (uint64_t *) buffer_new(size, 0);
    for (int i = 0; i < count; i++) {
        terms[i] = (uint64_t) (job.rank + 1) * random_value(id, i);
    }
    MPI_Reduce(terms, sums, count, MPI_UINT64_T, MPI_SUM, root, job.comm);
    if (root == job.rank) {
        check_sums("reduce", sums, count, job.size, id);
        verdict_count(job_layout.next, 3 * size);
    }
    MPI_Scan(terms, sums, count, MPI_UINT64_T, MPI_SUM, job.comm);
    check_sums("scan", sums, count, job.rank + 1, id);
    MPI_Allreduce(MPI_IN_PLACE, terms, count, MPI_UINT64_T, MPI_SUM, job.comm);
    check_sums("allreduce", terms, count, job.size, id);
    buffer_free((unsigned char *) sums, size);
    free(terms);
}

static void test_broadcast(void)
{
    at_each_size(broadcast);
}

static void test_gather_and_scatter(void)
{
    at_each_size(gather_and_scatter);
}

static void test_allgather(void)
{
    at_each_size(allgather);
}

static void test_alltoall(void)
{
    at_each_size(alltoall);
}

static void test_reductions(void)
{
    at_each_size(reductions);
}

const test_t collective_tests[] = {
    {"collectives.broadcast", test_broadcast, 0},
    {"collectives.gather_scatter", test_gather_and_scatter, 0},
    {"collectives.allgather", test_allgather, 0},
    {"collectives.alltoall", test_alltoall, 0},
    {"collectives.reductions", test_reductions, 0},
    {0},
};
