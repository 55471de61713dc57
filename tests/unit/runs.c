/* A window's request that passes the checks names only bytes that lie inside the range checked. */
#include "osc_ib/osc_ib_wire.h"
#include "tests/unit/property.h"

enum {
    MOST_RUNS = 4,
    MOST_BYTES = 8000,
};

static mca_osc_ib_run_t random_run(void)
{
    const uint64_t offsets[] = {between(0, 5000), UINT64_MAX - between(0, 5000), random_bits()};
    const int32_t strides[] = {(int32_t) between(0, 200) - 100, INT32_MIN, INT32_MAX};
    return (mca_osc_ib_run_t){.offset = offsets[between(0, 2)],
                              .length = one_in(16) ? UINT16_MAX : between(0, 40),
                              .count = one_in(64) ? UINT16_MAX : between(0, 40),
                              .stride = strides[one_in(2) ? 0 : between(1, 2)]};
}

/* Walks block by block, and notes whether any of them leaves the 64-bit range. */
static void check_range(const mca_osc_ib_run_t *run)
{
    mca_osc_ib_range_t range = {0}, walked = {UINT64_MAX, 0};
    bool wraps = false;
    uint64_t at = run->offset;
    for (unsigned i = 0; i < run->count; ++i) {
        uint64_t before = at;
        at += 0 == i ? 0 : (uint64_t) run->stride;
        wraps |= (run->stride < 0 ? at > before : at < before) || at + run->length < at;
        walked.start = at < walked.start ? at : walked.start;
        walked.end = at + run->length > walked.end ? at + run->length : walked.end;
    }
    REQUIRE(wraps != mca_osc_ib_run_range(run, &range));
    REQUIRE(wraps || (walked.start == range.start && walked.end == range.end));
}

static void property(void)
{
    const uint8_t ops[] = {OSC_IB_READ, OSC_IB_WRITE, OSC_IB_SWAP, 3}, operands[] = {0, 1, 2, 1};
    size_t op = between(0, 3), count = between(0, MOST_RUNS), size = 0;
    /* No room for the operand, which the checks must not read. */
    size_t length = sizeof(mca_osc_ib_header_t) + count * sizeof(mca_osc_ib_run_t);
    mca_osc_ib_header_t *header = malloc(length);
    REQUIRE(NULL != header);
    *header = (mca_osc_ib_header_t){.op = ops[op], .run_count = count};
    bool is_sound = true;
    for (size_t i = 0; i < count; ++i) {
        mca_osc_ib_run_t run = ((mca_osc_ib_run_t *) (void *) (header + 1))[i] = random_run();
        uint64_t bytes = (uint64_t) run.length * run.count;
        is_sound &= 0 != bytes && bytes <= MOST_BYTES - size;
        size += is_sound ? bytes : 0;
        if (0 != bytes) {
            check_range(&run);
        }
    }
    size_t whole = length + operands[op] * size;
    REQUIRE((is_sound ? size : 0) == mca_osc_ib_access_size(header, whole, MOST_BYTES));
    REQUIRE(0 == mca_osc_ib_access_size(header, whole + between(1, 15), MOST_BYTES));
    header->run_count = one_in(2) ? count + 1 : UINT32_MAX - between(0, 3);
    REQUIRE(0 == mca_osc_ib_access_size(header, length, MOST_BYTES));
    free(header);
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 20000, property);
}
