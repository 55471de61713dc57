#include "btl_ib/memory/btl_ib_intervals.h"

#include <stdbool.h>

typedef mca_btl_ib_interval_t node_t;

/* A hash of the node's own address stands in for a random number. */
static uint64_t priority(const node_t *node)
{
    uint64_t bits = (uintptr_t) node * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 32) * UINT64_C(0xbf58476d1ce4e5b9);
    return (bits ^ bits >> 29) * UINT64_C(0x94d049bb133111eb);
}

static bool precedes(const node_t *a, const node_t *b)
{
    return a->start != b->start ? a->start < b->start : (uintptr_t) a < (uintptr_t) b;
}

static node_t *update(node_t *node)
{
    node->highest_end = node->end;
    if (NULL != node->left && node->left->highest_end > node->highest_end) {
        node->highest_end = node->left->highest_end;
    }
    if (NULL != node->right && node->right->highest_end > node->highest_end) {
        node->highest_end = node->right->highest_end;
    }
    return node;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic */
static void split(node_t *tree, const node_t *at, node_t **before, node_t **after)
{
    if (NULL == tree) {
        *before = *after = NULL;
    } else if (precedes(tree, at)) {
        split(tree->right, at, &tree->right, after);
        *before = update(tree);
    } else {
        split(tree->left, at, before, &tree->left);
        *after = update(tree);
    }
}

static node_t *join(node_t *before, node_t *after)
{
    if (NULL == before || NULL == after) {
        return NULL == before ? after : before;
    }
    if (priority(before) > priority(after)) {
        before->right = join(before->right, after);
        return update(before);
    }
    after->left = join(before, after->left);
    return update(after);
}

void mca_btl_ib_intervals_insert(node_t **root, node_t *interval)
{
    node_t *top = *root;
    if (NULL == top || priority(interval) > priority(top)) {
        split(top, interval, &interval->left, &interval->right);
        *root = update(interval);
    } else {
        mca_btl_ib_intervals_insert(precedes(interval, top) ? &top->left : &top->right, interval);
        update(top);
    }
}

void mca_btl_ib_intervals_remove(node_t **root, node_t *interval)
{
    node_t *top = *root;
    if (top == interval) {
        *root = join(top->left, top->right);
    } else {
        mca_btl_ib_intervals_remove(precedes(interval, top) ? &top->left : &top->right, interval);
        update(top);
    }
}
/* NOLINTEND(misc-no-recursion) */
