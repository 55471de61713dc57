#include "check.h"

static mca_btl_ib_address_t version_1(mca_btl_ib_address_t address)
{
    address.flags |= BTL_IB_ADDRESS_ROCE_V1;
    return address;
}

static void best_kind_wins(void)
{
    const mca_btl_ib_address_t table[]
        = {version_1(roce(0, "fe80::1/64")), version_1(roce(0, "192.0.2.1/24")),
           roce(0, "fe80::1/64"), roce(0, "2001:db8::1/64"), roce(0, "192.0.2.1/24")};
    int chosen[BTL_IB_MAX_PORT_ADDRESSES];
    for (int count = 1; count <= COUNT(table); ++count) {
        /* Only the last two are both worth having: a peer may lack either family. */
        CHECK((COUNT(table) == count ? 2 : 1) == mca_btl_ib_addresses_choose(table, count, chosen));
        CHECK(count - 1 == chosen[0]);
    }
    CHECK(0 == mca_btl_ib_addresses_choose(table, 0, chosen));
}

static void one_address_per_partition(void)
{
    const mca_btl_ib_address_t table[]
        = {infiniband(0, "fe80::1", 0x7fff), infiniband(0, "fe80::1", 0x0012),
           infiniband(0, "fe80::1", 0x8012)};
    int chosen[BTL_IB_MAX_PORT_ADDRESSES];
    CHECK(2 == mca_btl_ib_addresses_choose(table, COUNT(table), chosen));
    CHECK(2 == chosen[0] && 0 == chosen[1]);
}

static void choice_is_best_first_without_repeats(void)
{
    for (int round = 0; round < ROUNDS; ++round) {
        mca_btl_ib_address_t table[12];
        int count = 1 + random_below(COUNT(table));
        int fabric = random_below(3);
        for (int i = 0; i < count; ++i) {
            table[i] = random_address(1, 0, fabric);
        }
        int chosen[BTL_IB_MAX_PORT_ADDRESSES];
        int kept = mca_btl_ib_addresses_choose(table, count, chosen);
        CHECK(0 < kept && kept <= BTL_IB_MAX_PORT_ADDRESSES);
        for (int i = 0; i < count; ++i) {
            CHECK(mca_btl_ib_address_grade(&table[chosen[0]])
                  <= mca_btl_ib_address_grade(&table[i]));
        }
        for (int i = 1; i < kept; ++i) {
            const mca_btl_ib_address_t *later = &table[chosen[i]];
            CHECK(mca_btl_ib_address_grade(later) < BTL_IB_LAST_RESORT);
            for (int k = 0; k < i; ++k) {
                const mca_btl_ib_address_t *earlier = &table[chosen[k]];
                CHECK(mca_btl_ib_address_grade(earlier) <= mca_btl_ib_address_grade(later));
                CHECK(0 != memcmp(earlier->gid, later->gid, 16)
                      || (earlier->pkey ^ later->pkey) & BTL_IB_PARTITION);
            }
        }
    }
}

void test_addresses(void)
{
    best_kind_wins();
    one_address_per_partition();
    choice_is_best_first_without_repeats();
}
