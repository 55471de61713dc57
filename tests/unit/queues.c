/* pml ib's queues give the entries of a key in the order in which they came, whatever has been
 * removed and however the table has grown. */
#include "pml_ib/pml_ib_queues.c" /* NOLINT(bugprone-suspicious-include) */

#include "property.h"

enum {
    ENTRIES = 200
};

static mca_pml_ib_entry_t entries[ENTRIES];
static unsigned since[ENTRIES]; /* 0 for one that is in no queue */

static mca_pml_ib_entry_t *oldest_with(uint64_t key)
{
    int oldest = -1;
    for (int i = 0; i < ENTRIES; ++i) {
        if (since[i] > 0 && key == entries[i].key && (oldest < 0 || since[i] < since[oldest])) {
            oldest = i;
        }
    }
    return oldest >= 0 ? &entries[oldest] : NULL;
}

static void keep_order(void)
{
    mca_pml_ib_queues_t queues;
    uint64_t keys = between(1, ENTRIES), stride = (uint64_t) 1 << between(0, 40);
    mca_pml_ib_queues_open(&queues);
    for (unsigned now = 1; now < 2 * ENTRIES; ++now) {
        uint64_t key = between(0, keys) * stride;
        mca_pml_ib_entry_t **place = mca_pml_ib_queues_find(&queues, key);
        REQUIRE(oldest_with(key) == *place);
        size_t i = between(0, ENTRIES - 1);
        if (NULL != *place && one_in(4)) {
            since[mca_pml_ib_queues_take(&queues, place) - entries] = 0;
        } else if (since[i] > 0) {
            mca_pml_ib_queues_remove(&queues, &entries[i]);
            since[i] = 0;
        } else {
            entries[i].key = key;
            mca_pml_ib_queues_append(&queues, &entries[i]);
            since[i] = now;
        }
    }
    for (int i = 0; i < ENTRIES; ++i) {
        if (since[i] > 0) {
            mca_pml_ib_queues_remove(&queues, &entries[i]);
        }
        since[i] = 0;
    }
    REQUIRE(0 == queues.count);
    mca_pml_ib_queues_close(&queues);
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 1000, keep_order);
}
