#include "btl_ib/fabric/btl_ib_ranking.h"

#include <string.h>
#include <sys/param.h>

/* A port that is slower by more would add little, and one lost packet there stalls a transfer. */
enum {
    MOST_SPEED_RATIO = 4
};

/* What does not depend on the rank. Negative when `a` is better. */
static int compare_links(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    bool a_weak = mca_btl_ib_address_grade(a) >= BTL_IB_LAST_RESORT;
    bool b_weak = mca_btl_ib_address_grade(b) >= BTL_IB_LAST_RESORT;
    if (a_weak != b_weak) {
        return a_weak - b_weak;
    }
    if (a->fabric != b->fabric && a->speed == b->speed) {
        return a->fabric - b->fabric;
    }
    return (b->speed > a->speed) - (b->speed < a->speed);
}

bool mca_btl_ib_may_share_transfers(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    return a->fabric == b->fabric
           && MAX(a->speed, b->speed) <= (uint64_t) MOST_SPEED_RATIO * MIN(a->speed, b->speed);
}

/* Of the best links the one with the lowest address, so that hosts agree on a subnet whatever their
 * device order. */
static int find_anchor(const mca_btl_ib_candidate_t *candidates, int count)
{
    int best = 0;
    for (int i = 1; i < count; ++i) {
        const mca_btl_ib_address_t *a = &candidates[i].address;
        const mca_btl_ib_address_t *b = &candidates[best].address;
        int order = compare_links(a, b);
        if ((0 != order ? order : memcmp(a->gid, b->gid, 16)) < 0) {
            best = i;
        }
    }
    return best;
}

static bool is_taken(const mca_btl_ib_ranking_t *ranking, int candidate)
{
    for (int i = 0; i < ranking->count; ++i) {
        if (candidate == ranking->ports[i]) {
            return true;
        }
    }
    return false;
}

static int compare_candidates(const mca_btl_ib_candidate_t *candidates, int a, int b,
                              const mca_btl_ib_ranking_t *ranking)
{
    int order = compare_links(&candidates[a].address, &candidates[b].address);
    if (0 != order) {
        return order;
    }
    if (candidates[a].distance != candidates[b].distance) {
        return candidates[a].distance - candidates[b].distance;
    }
    for (int i = 0; i < ranking->count; ++i) {
        int used = candidates[ranking->ports[i]].adapter;
        order += (used == candidates[a].adapter) - (used == candidates[b].adapter);
    }
    return order;
}

/* So that the n-th ranks of two hosts take the same subnets, whatever the order of devices. */
static void insert_by_address(const mca_btl_ib_candidate_t *candidates, int *list, unsigned length,
                              int candidate)
{
    const uint8_t *gid = candidates[candidate].address.gid;
    for (; length > 0 && memcmp(candidates[list[length - 1]].address.gid, gid, 16) > 0; --length) {
        list[length] = list[length - 1];
    }
    list[length] = candidate;
}

/* With `like`, only among the ports that may share a transfer with that one. */
static int next_port(const mca_btl_ib_candidate_t *candidates, int count, unsigned local_rank,
                     const mca_btl_ib_address_t *like, const mca_btl_ib_ranking_t *ranking)
{
    int equals[BTL_IB_MAX_DISCOVERED_PORTS];
    unsigned equal_count = 0;
    for (int i = 0; i < count; ++i) {
        if (is_taken(ranking, i)
            || (NULL != like && !mca_btl_ib_may_share_transfers(like, &candidates[i].address))) {
            continue;
        }
        int order = 0 == equal_count ? 0 : compare_candidates(candidates, i, equals[0], ranking);
        if (order < 0) {
            equal_count = 0;
        }
        if (order <= 0) {
            insert_by_address(candidates, equals, equal_count++, i);
        }
    }
    if (0 == equal_count) {
        return -1;
    }
    /* Launchers deal ranks to two sockets either in blocks or in turn, and a socket then sees
     * only even or only odd ranks. With the halved rank added, both cover every port. */
    return equals[(local_rank + (2 == equal_count ? local_rank / 2 : 0)) % equal_count];
}

void mca_btl_ib_rank_ports(const mca_btl_ib_candidate_t *candidates, int count, int max_rails,
                           unsigned local_rank, mca_btl_ib_ranking_t *ranking)
{
    *ranking = (mca_btl_ib_ranking_t){.anchor = find_anchor(candidates, count)};
    while (ranking->count < max_rails) {
        int port = next_port(candidates, count, local_rank, &candidates[ranking->anchor].address,
                             ranking);
        if (port < 0) {
            break;
        }
        ranking->ports[ranking->count++] = port;
    }
    ranking->rail_count = ranking->count;
    if (!is_taken(ranking, ranking->anchor)) {
        ranking->ports[ranking->count++] = ranking->anchor;
    }
    ranking->active_count = ranking->count;
    /* Not in turn, so that many ranks of the host publish the same list, which peers keep once. */
    while (ranking->count < MIN(count, BTL_IB_MAX_PORTS)) {
        int port = next_port(candidates, count, 0, NULL, ranking);
        ranking->ports[ranking->count++] = port;
    }
}
