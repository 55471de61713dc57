/* A set of first-in, first-out queues, one for each key, in a hash table. It allocates nothing for
 * an entry or a queue: the first entry of a queue stands in the table. */
#ifndef MCA_PML_IB_QUEUES_H
#define MCA_PML_IB_QUEUES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct mca_pml_ib_entry {
    uint64_t key;
    struct mca_pml_ib_entry *next, *previous; /* a ring of those with this key */
    struct mca_pml_ib_entry *chain;           /* of a first entry: the bucket's next queue */
} mca_pml_ib_entry_t;

enum {
    PML_IB_FIRST_BUCKETS = 8
};

typedef struct {
    mca_pml_ib_entry_t **buckets;
    unsigned shift;     /* leaves as many bits of a hash as number the buckets */
    size_t count, most; /* of queues; past `most` the table grows */
    mca_pml_ib_entry_t *first_buckets[PML_IB_FIRST_BUCKETS];
} mca_pml_ib_queues_t;

void mca_pml_ib_queues_open(mca_pml_ib_queues_t *queues);
void mca_pml_ib_queues_close(mca_pml_ib_queues_t *queues);
void mca_pml_ib_queues_grow(mca_pml_ib_queues_t *queues);
/* Takes an entry from anywhere in its queue. */
void mca_pml_ib_queues_remove(mca_pml_ib_queues_t *queues, mca_pml_ib_entry_t *entry);

/* The place that points to the first entry with this key, or holds NULL. */
static inline mca_pml_ib_entry_t **mca_pml_ib_queues_find(const mca_pml_ib_queues_t *queues,
                                                          uint64_t key)
{
    /* 2^64 over the golden ratio spreads consecutive keys evenly. */
    mca_pml_ib_entry_t **place = &queues->buckets[key * 0x9e3779b97f4a7c15U >> queues->shift];
    while (NULL != *place && key != (*place)->key) {
        place = &(*place)->chain;
    }
    return place;
}

static inline void mca_pml_ib_queues_append(mca_pml_ib_queues_t *queues, mca_pml_ib_entry_t *entry)
{
    mca_pml_ib_entry_t **place = mca_pml_ib_queues_find(queues, entry->key), *first = *place;
    if (NULL != first) {
        entry->next = first;
        entry->previous = first->previous;
        first->previous->next = entry;
        first->previous = entry;
        return;
    }
    entry->chain = NULL;
    *place = entry->next = entry->previous = entry;
    if (++queues->count > queues->most) {
        mca_pml_ib_queues_grow(queues);
    }
}

/* Takes the entry at a place that mca_pml_ib_queues_find has just returned. */
static inline mca_pml_ib_entry_t *mca_pml_ib_queues_take(mca_pml_ib_queues_t *queues,
                                                         mca_pml_ib_entry_t **place)
{
    mca_pml_ib_entry_t *first = *place, *second = first->next;
    if (second == first) {
        *place = first->chain;
        --queues->count;
    } else {
        second->previous = first->previous;
        second->previous->next = second;
        second->chain = first->chain;
        *place = second;
    }
    return first;
}

#endif
