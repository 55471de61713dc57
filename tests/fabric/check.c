/* Tests the decisions that need no device: parsing, and the choice of addresses, ports and pairs.
 */
#include "check.h"

#include <arpa/inet.h>

static int checks;

void check(bool holds, const char *condition, const char *file, int line)
{
    if (!holds) {
        (void) fprintf(stderr, "%s:%d: after %d checks, not so: %s\n", file, line, checks,
                       condition);
        exit(EXIT_FAILURE);
    }
    ++checks;
}

int random_below(int limit)
{
    static unsigned short state[3] = {1, 2, 3};
    return (int) (nrand48(state) % limit);
}

void shuffle(int *items, int count)
{
    for (int i = 0; i < count; ++i) {
        int other = random_below(i + 1);
        items[i] = other == i ? i : items[other];
        items[other] = i;
    }
}

mca_btl_ib_address_t roce(int port, const char *text)
{
    mca_btl_ib_patterns_t parsed;
    CHECK(NULL == mca_btl_ib_parse_patterns(text, &parsed) && '\0' == parsed.patterns[0].name[0]);
    mca_btl_ib_address_t address = {.speed = 100000,
                                    .pkey = 0xffff,
                                    .fabric = BTL_IB_ROCE,
                                    .method = BTL_IB_METHOD_RDMACM,
                                    .prefix_bits = parsed.patterns[0].range_bits,
                                    .port = port};
    memcpy(address.gid, parsed.patterns[0].range, sizeof(address.gid));
    return address;
}

mca_btl_ib_address_t infiniband(int port, const char *gid, uint16_t pkey)
{
    mca_btl_ib_address_t address = roce(port, gid);
    address.fabric = BTL_IB_INFINIBAND;
    address.method = BTL_IB_METHOD_UD;
    address.prefix_bits = 64;
    address.pkey = pkey;
    return address;
}

mca_btl_ib_address_t random_address(int host, int port, int fabric)
{
    static const char *const subnets[] = {"fe80::/64",     "fec0:0:0:1::/64", "fec0:0:0:2::/64",
                                          "198.18.0.0/24", "198.18.1.0/24",   "198.19.0.0/24"};
    static const uint16_t pkeys[] = {0xffff, 0x7fff, 0x8012, 0x0012};
    mca_btl_ib_address_t address;
    if (BTL_IB_INFINIBAND == fabric) {
        address = infiniband(port, subnets[random_below(3)], pkeys[random_below(COUNT(pkeys))]);
    } else {
        address = roce(port, subnets[random_below(COUNT(subnets))]);
        address.fabric = fabric;
        address.flags = BTL_IB_ROCE == fabric && 0 == random_below(8) ? BTL_IB_ADDRESS_ROCE_V1 : 0;
    }
    address.gid[15] = 16 * host + port;
    address.speed = 0 == random_below(4) ? 25000 : 100000;
    return address;
}

int main(void)
{
    test_settings();
    test_addresses();
    test_ranking();
    test_pairing();
    printf("%d checks hold\n", checks);
    return EXIT_SUCCESS;
}
