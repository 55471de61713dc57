/* A set of address ranges that may overlap: a treap by start, whose nodes know the highest end
 * below them. OPAL's interval tree is safe only while opal_using_threads(), and it allocates. */
#ifndef MCA_BTL_IB_INTERVALS_H
#define MCA_BTL_IB_INTERVALS_H

#include <stddef.h>
#include <stdint.h>

/* The owner sets `start` and `end`, which is exclusive. An empty set is a NULL root. */
typedef struct mca_btl_ib_interval {
    uintptr_t start, end, highest_end;
    struct mca_btl_ib_interval *left, *right;
} mca_btl_ib_interval_t;

void mca_btl_ib_intervals_insert(mca_btl_ib_interval_t **root, mca_btl_ib_interval_t *interval);
void mca_btl_ib_intervals_remove(mca_btl_ib_interval_t **root, mca_btl_ib_interval_t *interval);

/* An interval that starts at or before `start` and ends at or after `end`, or NULL. */
static inline mca_btl_ib_interval_t *mca_btl_ib_intervals_covering(mca_btl_ib_interval_t *node,
                                                                   uintptr_t start, uintptr_t end)
{
    while (NULL != node) {
        if (node->start > start) {
            node = node->left;
        } else if (node->end >= end) {
            break;
        } else {
            node = NULL != node->left && node->left->highest_end >= end ? node->left : node->right;
        }
    }
    return node;
}

/* An interval that shares a byte with the range, which must not be empty; or NULL. */
static inline mca_btl_ib_interval_t *
mca_btl_ib_intervals_overlapping(mca_btl_ib_interval_t *root, uintptr_t start, uintptr_t end)
{
    return mca_btl_ib_intervals_covering(root, end - 1, start + 1);
}

#endif
