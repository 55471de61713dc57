#include "pml_ib/pml_ib_queues.h"

#include <stdlib.h>

enum {
    BUCKETS_PER_QUEUE = 2,
    GROWTH_BITS = 2
};

void mca_pml_ib_queues_open(mca_pml_ib_queues_t *queues)
{
    *queues = (mca_pml_ib_queues_t){.buckets = queues->first_buckets,
                                    .shift = 64 - __builtin_ctz(PML_IB_FIRST_BUCKETS),
                                    .most = PML_IB_FIRST_BUCKETS / BUCKETS_PER_QUEUE};
}

void mca_pml_ib_queues_close(mca_pml_ib_queues_t *queues)
{
    if (queues->first_buckets != queues->buckets) {
        free(queues->buckets);
    }
}

/* Without memory, the old table still works. */
void mca_pml_ib_queues_grow(mca_pml_ib_queues_t *queues)
{
    size_t old_size = (size_t) 1 << (64 - queues->shift);
    mca_pml_ib_queues_t larger = {.buckets = calloc(old_size << GROWTH_BITS, sizeof(void *)),
                                  .shift = queues->shift - GROWTH_BITS};
    queues->most <<= GROWTH_BITS;
    if (NULL == larger.buckets) {
        return;
    }
    for (size_t i = 0; i < old_size; ++i) {
        for (mca_pml_ib_entry_t *first = queues->buckets[i], *chain; NULL != first; first = chain) {
            chain = first->chain;
            first->chain = NULL;
            *mca_pml_ib_queues_find(&larger, first->key) = first;
        }
    }
    mca_pml_ib_queues_close(queues);
    queues->buckets = larger.buckets;
    queues->shift = larger.shift;
}

void mca_pml_ib_queues_remove(mca_pml_ib_queues_t *queues, mca_pml_ib_entry_t *entry)
{
    mca_pml_ib_entry_t **place = mca_pml_ib_queues_find(queues, entry->key);
    if (entry == *place) {
        (void) mca_pml_ib_queues_take(queues, place);
    } else {
        entry->previous->next = entry->next;
        entry->next->previous = entry->previous;
    }
}
