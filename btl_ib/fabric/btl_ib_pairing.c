#include "btl_ib/fabric/btl_ib_pairing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* How likely two addresses are to reach each other. Only pairs of the best kind are used. */
typedef enum {
    OTHER_FABRIC,
    OTHER_NETWORK,
    OTHER_METHOD,
    OTHER_PARTITION,
    BOTH_LIMITED,
    SAME_LINK, /* the first that pairs */
    ROUTED,
    SAME_SUBNET,
    SAME_PORT,
} affinity_t;

static const char *const reasons[] = {
    [OTHER_FABRIC] = "their ports are on different kinds of fabric",
    [OTHER_NETWORK] = "their ports share no subnet, address family or RoCE version",
    [OTHER_METHOD] = "their ports use different connection methods; give both the same "
                     "btl_ib_connect",
    [OTHER_PARTITION] = "their ports share no partition; ask the subnet manager's administrator "
                        "for one, or check btl_ib_pkey",
    [BOTH_LIMITED] = "both are limited members of the partitions they share, and limited members "
                     "cannot talk to each other; ask the subnet manager's administrator for full "
                     "membership",
    [SAME_LINK] = "link-local addresses",
    [ROUTED] = "different subnets, through a router",
    [SAME_SUBNET] = "same subnet",
    [SAME_PORT] = "same port",
};

typedef struct {
    const mca_btl_ib_address_t *a, *b; /* a belongs to the leading end */
    int turn;                          /* position in the order of matching */
} pair_t;

static affinity_t affinity_by_lid(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    bool same_subnet = mca_btl_ib_same_prefix(a->gid, b->gid, 64);
    /* No router forwards a link-local prefix, such as the default. */
    if (!same_subnet && (mca_btl_ib_is_link_local(a->gid) || mca_btl_ib_is_link_local(b->gid))) {
        return OTHER_NETWORK;
    }
    if ((a->pkey ^ b->pkey) & BTL_IB_PARTITION) {
        return OTHER_PARTITION;
    }
    if (!((a->pkey | b->pkey) & BTL_IB_FULL_MEMBER)) {
        return BOTH_LIMITED;
    }
    return same_subnet ? SAME_SUBNET : ROUTED;
}

static affinity_t affinity_by_ip(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    if (mca_btl_ib_address_grade(a) != mca_btl_ib_address_grade(b)) {
        return OTHER_NETWORK;
    }
    if (mca_btl_ib_is_link_local(a->gid)) {
        return SAME_LINK;
    }
    if (mca_btl_ib_same_prefix(a->gid, b->gid, MAX(a->prefix_bits, b->prefix_bits))) {
        return SAME_SUBNET;
    }
    return a->flags & BTL_IB_ADDRESS_ROCE_V1 ? OTHER_NETWORK : ROUTED;
}

static affinity_t affinity(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    if (a->fabric != b->fabric) {
        return OTHER_FABRIC;
    }
    if (a->method != b->method) {
        return OTHER_METHOD;
    }
    affinity_t found = mca_btl_ib_routed_by_lid(a) ? affinity_by_lid(a, b) : affinity_by_ip(a, b);
    /* Link-local addresses repeat from link to link, so equal ones prove little. */
    return SAME_SUBNET == found && 0 == memcmp(a->gid, b->gid, 16) ? SAME_PORT : found;
}

static int spares(const pair_t *pair)
{
    return !!(pair->a->flags & BTL_IB_ADDRESS_SPARE) + !!(pair->b->flags & BTL_IB_ADDRESS_SPARE);
}

static int first_difference(const int *differences, size_t count)
{
    for (size_t i = 0; i < count; ++i) {
        if (0 != differences[i]) {
            return differences[i];
        }
    }
    return 0;
}

static int compare_quality(const pair_t *x, const pair_t *y)
{
    uint32_t x_speed = MIN(x->a->speed, x->b->speed);
    uint32_t y_speed = MIN(y->a->speed, y->b->speed);
    const int differences[] = {spares(x) - spares(y), x->a->fabric - y->a->fabric,
                               (y_speed > x_speed) - (y_speed < x_speed)};
    return first_difference(differences, sizeof(differences) / sizeof(int));
}

/* Lowest address with lowest, so that neither names nor order of devices matter. */
static int compare_for_matching(const void *left, const void *right)
{
    const pair_t *x = left;
    const pair_t *y = right;
    const int differences[] = {
        compare_quality(x, y),
        mca_btl_ib_address_grade(x->a) + mca_btl_ib_address_grade(x->b)
            - mca_btl_ib_address_grade(y->a) - mca_btl_ib_address_grade(y->b),
        memcmp(x->a->gid, y->a->gid, 16),
        memcmp(x->b->gid, y->b->gid, 16),
        y->a->pkey - x->a->pkey,
        (int) (x->a - y->a),
        (int) (x->b - y->b),
    };
    return first_difference(differences, sizeof(differences) / sizeof(int));
}

/* The first rail carries the messages, so it is the one that both ends like best. */
static int compare_rails(const void *left, const void *right)
{
    const pair_t *x = left;
    const pair_t *y = right;
    const int differences[]
        = {compare_quality(x, y), x->a->port + x->b->port - y->a->port - y->b->port,
           x->turn - y->turn};
    return first_difference(differences, sizeof(differences) / sizeof(int));
}

static int best_pairs(const mca_btl_ib_address_t *a, int a_count, const mca_btl_ib_address_t *b,
                      int b_count, pair_t *pairs, affinity_t *best)
{
    int count = 0;
    *best = OTHER_FABRIC;
    for (int i = 0; i < a_count; ++i) {
        for (int k = 0; k < b_count; ++k) {
            affinity_t found = affinity(&a[i], &b[k]);
            if (found > *best) {
                *best = found;
                count = 0;
            }
            if (found == *best && found >= SAME_LINK) {
                pairs[count++] = (pair_t){&a[i], &b[k], 0};
            }
        }
    }
    qsort(pairs, count, sizeof(*pairs), compare_for_matching);
    return count;
}

void mca_btl_ib_pair(const mca_btl_ib_address_t *local, int local_count,
                     const mca_btl_ib_address_t *remote, int remote_count, bool leading,
                     mca_btl_ib_pairing_t *pairing)
{
    pair_t pairs[BTL_IB_MAX_ADDRESSES * BTL_IB_MAX_ADDRESSES];
    affinity_t best;
    int count = leading ? best_pairs(local, local_count, remote, remote_count, pairs, &best)
                        : best_pairs(remote, remote_count, local, local_count, pairs, &best);

    pair_t paths[BTL_IB_MAX_PATHS];
    bool joined[BTL_IB_MAX_PORTS][BTL_IB_MAX_PORTS] = {{false}};
    unsigned a_taken = 0;
    unsigned b_taken = 0;
    int found = 0;
    for (int i = 0; i < count; ++i) {
        pair_t *pair = &pairs[i];
        bool vacant = !((a_taken >> pair->a->port | b_taken >> pair->b->port) & 1);
        if (vacant && (0 == found || 0 == spares(pair))) {
            a_taken |= 1U << pair->a->port;
            b_taken |= 1U << pair->b->port;
            joined[pair->a->port][pair->b->port] = true;
            pair->turn = i;
            paths[found++] = *pair;
        }
    }
    qsort(paths, found, sizeof(*paths), compare_rails);
    *pairing = (mca_btl_ib_pairing_t){.rail_count = found,
                                      .reason = reasons[best],
                                      .misconfigured = OTHER_METHOD <= best && best < SAME_LINK};
    for (int i = 0; i < count; ++i) {
        if (!joined[pairs[i].a->port][pairs[i].b->port]) {
            joined[pairs[i].a->port][pairs[i].b->port] = true;
            paths[found++] = pairs[i];
        }
    }
    for (int i = 0; i < found; ++i) {
        pairing->paths[i].local = (leading ? paths[i].a : paths[i].b) - local;
        pairing->paths[i].remote = (leading ? paths[i].b : paths[i].a) - remote;
    }
    pairing->path_count = found;
}
