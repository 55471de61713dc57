/* The cache's lookup structure answers as a plain search of an array does. */
#include "btl_ib/memory/btl_ib_intervals.h"
#include "tests/unit/property.h"

enum {
    COUNT = 48,
    STEPS = 200
};

static mca_btl_ib_interval_t intervals[COUNT];
static bool present[COUNT];

static bool covers(const mca_btl_ib_interval_t *interval, uintptr_t start, uintptr_t end)
{
    return interval->start <= start && end <= interval->end;
}

static bool overlaps(const mca_btl_ib_interval_t *interval, uintptr_t start, uintptr_t end)
{
    return interval->start < end && start < interval->end;
}

static void check(const mca_btl_ib_interval_t *found, uintptr_t start, uintptr_t end,
                  bool (*matches)(const mca_btl_ib_interval_t *, uintptr_t, uintptr_t))
{
    if (NULL != found) {
        REQUIRE(present[found - intervals] && matches(found, start, end));
        return;
    }
    for (int i = 0; i < COUNT; ++i) {
        REQUIRE(!present[i] || !matches(&intervals[i], start, end));
    }
}

static void agrees_with_search(void)
{
    mca_btl_ib_interval_t *root = NULL;
    uintptr_t span = between(2, 400), longest = between(1, span);
    uintptr_t lowest = one_in(2) ? 0 : UINTPTR_MAX - span - longest;
    for (int i = 0; i < COUNT; ++i) {
        present[i] = false;
    }
    for (int step = 0; step < STEPS; ++step) {
        uint64_t i = between(0, COUNT - 1);
        if (present[i]) {
            mca_btl_ib_intervals_remove(&root, &intervals[i]);
        } else {
            intervals[i].start = lowest + between(0, span);
            intervals[i].end = intervals[i].start + between(1, longest);
            mca_btl_ib_intervals_insert(&root, &intervals[i]);
        }
        present[i] = !present[i];
        uintptr_t start = lowest + between(0, span), end = start + between(1, longest);
        check(mca_btl_ib_intervals_covering(root, start, end), start, end, covers);
        check(mca_btl_ib_intervals_overlapping(root, start, end), start, end, overlaps);
        check(mca_btl_ib_intervals_overlapping(root, 0, UINTPTR_MAX), 0, UINTPTR_MAX, overlaps);
    }
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 2000, agrees_with_search);
}
