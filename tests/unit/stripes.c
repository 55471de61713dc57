/* Stripes cover a transfer exactly, in proportion to the rails' speeds. */
#include "btl_ib/fabric/btl_ib_settings.h"
#include "btl_ib/rdma/btl_ib_stripes.h"
#include "tests/unit/property.h"

static void property(void)
{
    int rails = (int) between(1, BTL_IB_MAX_RAILS);
    uint32_t speeds[BTL_IB_MAX_RAILS];
    long double total = 0;
    for (int i = 0; i < rails; ++i) {
        speeds[i] = one_in(8) ? between(1, UINT32_MAX) : 2500 * between(1, 320);
        total += speeds[i];
    }
    size_t size = one_in(4) ? between(BTL_IB_STRIPE_FROM - 2, BTL_IB_STRIPE_FROM + 2)
                            : (size_t) random_bits() % ((size_t) 1 << between(0, 31))
                                  << (sizeof(size) > 4 ? between(0, 12) : 0);
    size_t shares[BTL_IB_MAX_RAILS];
    mca_btl_ib_stripe(size, speeds, rails, shares);

    size_t left = size;
    for (int i = 0; i < rails; ++i) {
        REQUIRE(shares[i] <= left);
        left -= shares[i];
        long double excess = shares[i] - size * (speeds[i] / total);
        if (size < BTL_IB_STRIPE_FROM) {
            REQUIRE(shares[i] == (0 == i ? size : 0));
        } else if (0 == i) {
            REQUIRE(-1 < excess && excess < rails * BTL_IB_STRIPE_UNIT);
        } else {
            REQUIRE(0 == shares[i] % BTL_IB_STRIPE_UNIT);
            REQUIRE(-2 * BTL_IB_STRIPE_UNIT < excess && excess < 1);
        }
    }
    REQUIRE(0 == left);
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 200000, property);
}
