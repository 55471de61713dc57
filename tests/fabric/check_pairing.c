#include "check.h"

#include "btl_ib/fabric/btl_ib_pairing.h"

typedef struct {
    int count;
    mca_btl_ib_address_t addresses[BTL_IB_MAX_ADDRESSES];
} end_t;

#define END(...) (&(end_t){COUNT(((mca_btl_ib_address_t[]){__VA_ARGS__})), {__VA_ARGS__}})

static mca_btl_ib_pairing_t pair(const end_t *local, const end_t *remote, bool leading)
{
    /* No check keeps more results than this. */
    static mca_btl_ib_path_t room[2][BTL_IB_MAX_PATHS];
    static unsigned turn;
    mca_btl_ib_pairing_t pairing = {.paths = room[turn++ % 2]};
    mca_btl_ib_pair(local->addresses, local->count, remote->addresses, remote->count, leading,
                    &pairing);
    return pairing;
}

/* `paths` gives the two indices of each rail, and after a bar those of each fallback. */
static bool pair_as(const char *paths, const end_t *a, const end_t *b)
{
    mca_btl_ib_pairing_t pairing = pair(a, b, true);
    mca_btl_ib_text_t found = {0};
    for (int i = 0; i < pairing.path_count; ++i) {
        const char *gap = i == pairing.rail_count ? " | " : " ";
        mca_btl_ib_append(&found, "%s%d%d", i > 0 ? gap : "", pairing.paths[i].local,
                          pairing.paths[i].remote);
    }
    return 0 == strcmp(paths, found.text);
}

static bool refuse_for(const char *reason, mca_btl_ib_address_t a, mca_btl_ib_address_t b)
{
    mca_btl_ib_pairing_t pairing = pair(END(a), END(b), true);
    return 0 == pairing.path_count && NULL != strstr(pairing.reason, reason);
}

static mca_btl_ib_address_t slow(mca_btl_ib_address_t address)
{
    address.speed /= 4;
    return address;
}

static void layouts(void)
{
    const end_t *two_subnets = END(roce(0, "198.18.0.1/24"), roce(1, "198.18.1.1/24"));
    CHECK(pair_as("01 10", two_subnets, END(roce(0, "198.18.1.2/24"), roce(1, "198.18.0.2/24"))));
    CHECK(pair_as("10", two_subnets, END(roce(0, "198.18.1.2/24"))));
    CHECK(pair_as("00 11", two_subnets, two_subnets));
    /* Ports without a partner in their subnet may be routed to each other. */
    CHECK(pair_as("00 | 11", two_subnets, END(roce(0, "198.18.0.2/24"), roce(1, "198.19.0.2/24"))));
    CHECK(pair_as("11 00", END(slow(roce(0, "198.18.0.1/24")), roce(1, "198.18.1.1/24")),
                  END(slow(roce(0, "198.18.0.2/24")), roce(1, "198.19.0.2/24"))));
    /* Both rails in one subnet. */
    CHECK(pair_as("01 10 | 00 11", END(roce(0, "198.18.0.1/24"), roce(1, "198.18.0.11/24")),
                  END(roce(0, "198.18.0.12/24"), roce(1, "198.18.0.2/24"))));
    /* A stray subnet on the port is not the one to route from, but may be. */
    CHECK(pair_as("10 | 00", END(roce(0, "192.0.2.1/24"), roce(0, "198.18.1.1/24")),
                  END(roce(0, "198.18.2.2/24"))));
    /* Every host has these addresses. */
    CHECK(pair_as("11", END(roce(0, "127.0.0.1/8"), roce(1, "198.18.0.1/24")),
                  END(roce(0, "127.0.0.1/8"), roce(1, "198.18.0.2/24"))));
    CHECK(pair_as("11", END(roce(0, "fe80::1/64"), roce(1, "198.18.0.1/24")),
                  END(roce(0, "fe80::2/64"), roce(1, "198.19.0.2/24"))));
    CHECK(pair_as("10", END(infiniband(0, "fe80::1", 0x7fff), infiniband(0, "fe80::1", 0x0012)),
                  END(infiniband(0, "fe80::2", 0x8012), infiniband(0, "fe80::2", 0x7fff))));
}

static void refusals(void)
{
    const mca_btl_ib_address_t ipv4 = roce(0, "198.18.0.1/24");
    const mca_btl_ib_address_t limited = infiniband(0, "fe80::1", 0x7fff);
    mca_btl_ib_address_t other = roce(0, "198.18.0.2/24");
    other.method = BTL_IB_METHOD_UD;
    CHECK(refuse_for("connection methods", ipv4, other));
    other = roce(0, "198.18.0.2/24");
    other.flags = BTL_IB_ADDRESS_ROCE_V1;
    CHECK(refuse_for("RoCE version", ipv4, other));
    other = roce(0, "198.19.0.2/24");
    other.flags = BTL_IB_ADDRESS_UNROUTED;
    CHECK(refuse_for("no route", ipv4, other));
    CHECK(refuse_for("address family", ipv4, roce(0, "2001:db8::2/64")));
    CHECK(refuse_for("kinds of fabric", ipv4, limited));
    CHECK(refuse_for("different InfiniBand subnets", limited, infiniband(0, "fec0::2", 0xffff)));
    CHECK(refuse_for("no partition", limited, infiniband(0, "fe80::2", 0x8012)));
    CHECK(refuse_for("limited members", limited, infiniband(0, "fe80::2", 0x7fff)));
}

static end_t random_end(int host)
{
    end_t end = {0};
    int ports = 1 + random_below(0 == random_below(16) ? BTL_IB_MAX_PORTS : 4);
    for (int port = 0; port < ports; ++port) {
        int fabric = random_below(5) / 2;
        bool spare = port > 0 && port == ports - 1 && 0 == random_below(2);
        for (int left = 1 + random_below(1 + random_below(BTL_IB_MAX_PORT_ADDRESSES));
             left > 0 && end.count < BTL_IB_MAX_ADDRESSES; --left) {
            end.addresses[end.count] = random_address(host, port, fabric);
            end.addresses[end.count++].flags |= spare ? BTL_IB_ADDRESS_SPARE : 0;
        }
    }
    return end;
}

static bool could_pair(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    mca_btl_ib_path_t room[BTL_IB_MAX_PATHS];
    mca_btl_ib_pairing_t pairing = {.paths = room};
    mca_btl_ib_pair(a, 1, b, 1, true, &pairing);
    return pairing.path_count > 0;
}

static void any_two_ends(void)
{
    const end_t a = random_end(1);
    const end_t b = random_end(1 + random_below(4));
    mca_btl_ib_pairing_t ours = pair(&a, &b, true);
    mca_btl_ib_pairing_t theirs = pair(&b, &a, false);
    CHECK(ours.path_count == theirs.path_count && ours.rail_count == theirs.rail_count);

    bool possible = false;
    for (int i = 0; i < a.count * b.count; ++i) {
        possible |= could_pair(&a.addresses[i / b.count], &b.addresses[i % b.count]);
    }
    CHECK(possible == (ours.rail_count > 0) && possible == (ours.path_count > 0));

    for (int i = 0; i < ours.path_count; ++i) {
        mca_btl_ib_path_t path = ours.paths[i];
        CHECK(path.local == theirs.paths[i].remote && path.remote == theirs.paths[i].local);
        const mca_btl_ib_address_t *local = &a.addresses[path.local];
        const mca_btl_ib_address_t *remote = &b.addresses[path.remote];
        CHECK(local->fabric == remote->fabric && could_pair(local, remote));
        for (int k = 0; k < i; ++k) {
            CHECK(path.local != ours.paths[k].local || path.remote != ours.paths[k].remote);
            CHECK(i >= ours.rail_count
                  || (local->port != a.addresses[ours.paths[k].local].port
                      && remote->port != b.addresses[ours.paths[k].remote].port));
        }
    }
}

/* One address per port, so that an index is a port. */
static void order_of_ports_does_not_matter(void)
{
    end_t a = {.count = BTL_IB_MAX_RAILS};
    end_t b = a;
    end_t reordered = a;
    int order[BTL_IB_MAX_RAILS];
    shuffle(order, BTL_IB_MAX_RAILS);
    for (int i = 0; i < BTL_IB_MAX_RAILS; ++i) {
        a.addresses[i] = random_address(1, i, random_below(2));
        b.addresses[i] = reordered.addresses[order[i]] = random_address(2, i, random_below(2));
        reordered.addresses[order[i]].port = order[i];
    }
    mca_btl_ib_pairing_t first = pair(&a, &b, true);
    mca_btl_ib_pairing_t second = pair(&a, &reordered, true);
    CHECK(first.rail_count == second.rail_count);
    int partners[BTL_IB_MAX_RAILS] = {0};
    for (int i = 0; i < first.rail_count; ++i) {
        partners[first.paths[i].local] = 1 + order[first.paths[i].remote];
    }
    for (int i = 0; i < second.rail_count; ++i) {
        CHECK(partners[second.paths[i].local] == 1 + second.paths[i].remote);
    }
}

void test_pairing(void)
{
    layouts();
    refusals();
    for (int round = 0; round < ROUNDS / 4; ++round) {
        any_two_ends();
        order_of_ports_does_not_matter();
    }
}
