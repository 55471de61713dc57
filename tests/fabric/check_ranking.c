#include "check.h"

#include "btl_ib/fabric/btl_ib_ranking.h"

enum {
    MOST_PORTS = 8
};

static mca_btl_ib_ranking_t rank_ports(const mca_btl_ib_candidate_t *ports, int count,
                                       int max_rails, int local_rank)
{
    mca_btl_ib_ranking_t ranking;
    mca_btl_ib_rank_ports(ports, count, max_rails, local_rank, &ranking);
    return ranking;
}

static void order_of_merits(void)
{
    mca_btl_ib_candidate_t ports[] = {{roce(0, "198.18.0.1/24"), 0, 0},
                                      {roce(0, "198.18.1.1/24"), 0, 0},
                                      {roce(0, "198.18.2.1/24"), 1, 0}};
    CHECK(2 == rank_ports(ports, 3, 2, 0).ports[1]); /* another adapter */
    ports[2].distance = 2;
    CHECK(1 == rank_ports(ports, 3, 2, 0).ports[1]); /* but not a far one */
    ports[2].address.speed *= 2;
    CHECK(2 == rank_ports(ports, 3, 2, 0).ports[0]); /* unless it is faster */
    ports[2].address = roce(0, "fe80::1/64");
    ports[2].address.speed *= 2;
    CHECK(2 == rank_ports(ports, 3, 4, 0).ports[2]); /* and has a proper address */
    ports[2].address = infiniband(0, "fe80::1", 0x7fff);
    ports[2].address.speed = ports[0].address.speed;
    CHECK(2 == rank_ports(ports, 3, 2, 0).ports[0]); /* InfiniBand wins a tie */
    ports[2].address.speed /= 2;
    mca_btl_ib_ranking_t ranking = rank_ports(ports, 3, 2, 0);
    CHECK(2 != ranking.anchor && 2 == ranking.active_count); /* and if slower, stands by */
    CHECK(2 == rank_ports(ports, 3, 4, 0).rail_count);       /* however many rails there may be */
    ports[1].address.speed = ports[0].address.speed / 4;
    CHECK(2 == rank_ports(ports, 3, 4, 0).rail_count);
    --ports[1].address.speed;
    CHECK(1 == rank_ports(ports, 3, 4, 0).active_count);
}

static void local_ranks_spread(void)
{
    mca_btl_ib_candidate_t ports[MOST_PORTS];
    for (int count = 1; count <= MOST_PORTS; ++count) {
        ports[count - 1] = (mca_btl_ib_candidate_t){roce(0, "198.18.0.0/24"), count, 0};
        ports[count - 1].address.gid[15] = count;
        int users[MOST_PORTS] = {0};
        for (int rank = 0; rank < 4 * count; ++rank) {
            ++users[rank_ports(ports, count, 1, rank).ports[0]];
        }
        for (int i = 0; i < count; ++i) {
            CHECK(4 == users[i]);
        }
    }
    /* Dealt to two sockets in turn, the ranks beside these two ports are all even or all odd. */
    for (int rank = 0; rank < 2; ++rank) {
        CHECK(rank_ports(ports, 2, 1, rank).ports[0] != rank_ports(ports, 2, 1, rank + 2).ports[0]);
    }
}

static int times_taken(const mca_btl_ib_ranking_t *ranking, int port)
{
    int times = 0;
    for (int i = 0; i < ranking->count; ++i) {
        times += port == ranking->ports[i];
    }
    return times;
}

static void any_host(void)
{
    mca_btl_ib_candidate_t ports[MOST_PORTS];
    mca_btl_ib_candidate_t reordered[MOST_PORTS];
    int order[MOST_PORTS];
    int count = 1 + random_below(MOST_PORTS);
    int max_rails = 1 + random_below(BTL_IB_MAX_RAILS);
    int rank = random_below(128);
    shuffle(order, count);
    for (int i = 0; i < count; ++i) {
        ports[i] = (mca_btl_ib_candidate_t){random_address(1, i, random_below(2)), i / 2,
                                            random_below(3)};
        reordered[order[i]] = ports[i];
    }
    mca_btl_ib_ranking_t ranking = rank_ports(ports, count, max_rails, rank);
    int alike = 0;
    for (int i = 0; i < count; ++i) {
        const mca_btl_ib_address_t *a = &ports[i].address, *best = &ports[ranking.anchor].address;
        bool is_alike = a->fabric == best->fabric && 4 * a->speed >= best->speed
                        && 4 * best->speed >= a->speed;
        alike += is_alike;
        for (int k = 0; k < ranking.active_count; ++k) {
            CHECK(is_alike || i != ranking.ports[k]);
        }
    }
    CHECK(ranking.rail_count == (alike < max_rails ? alike : max_rails));
    CHECK(ranking.active_count <= ranking.rail_count + 1 && count == ranking.count);
    for (int i = ranking.active_count; i < ranking.count; ++i) {
        CHECK(ranking.anchor != ranking.ports[i]);
    }
    CHECK(1 == times_taken(&ranking, ranking.anchor));

    mca_btl_ib_ranking_t same = rank_ports(reordered, count, max_rails, rank);
    for (int i = 0; i < ranking.count; ++i) {
        CHECK(1 == times_taken(&ranking, ranking.ports[i]));
        CHECK(order[ranking.ports[i]] == same.ports[i]);
    }
    for (int i = 0; i < count; ++i) {
        ports[i].distance = random_below(3);
    }
    CHECK(ranking.anchor == rank_ports(ports, count, max_rails, rank + 1).anchor);
}

void test_ranking(void)
{
    order_of_merits();
    local_ranks_spread();
    for (int round = 0; round < ROUNDS; ++round) {
        any_host();
    }
}
