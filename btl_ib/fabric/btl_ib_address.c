#include "btl_ib/fabric/btl_ib_address.h"

#include <arpa/inet.h>
#include <string.h>

enum {
    WORST_GRADE = 4,
    LARGEST_MTU = 5 /* IBV_MTU_4096 */,
    SMALLEST_MAX_MESSAGE = 4096
};

bool mca_btl_ib_same_prefix(const uint8_t a[16], const uint8_t b[16], int bits)
{
    int whole = bits / 8;
    return 0 == memcmp(a, b, whole)
           && (0 == bits % 8 || 0 == (a[whole] ^ b[whole]) >> (8 - bits % 8));
}

bool mca_btl_ib_is_ipv4(const uint8_t ip[16])
{
    static const uint8_t mapped[16] = {[10] = 0xff, [11] = 0xff};
    return mca_btl_ib_same_prefix(ip, mapped, 96);
}

bool mca_btl_ib_is_link_local(const uint8_t ip[16])
{
    static const uint8_t link_local[16] = {0xfe, 0x80};
    return mca_btl_ib_same_prefix(ip, link_local, 10);
}

/* Software devices can sit on lo, whose address every host has. */
static bool is_loopback(const uint8_t ip[16])
{
    return mca_btl_ib_is_ipv4(ip) ? IN_LOOPBACKNET == ip[12]
                                  : 0 == memcmp(ip, &in6addr_loopback, 16);
}

int mca_btl_ib_address_grade(const mca_btl_ib_address_t *address)
{
    if (mca_btl_ib_routed_by_lid(address)) {
        return address->pkey & BTL_IB_FULL_MEMBER ? 0 : 1;
    }
    bool ipv4 = mca_btl_ib_is_ipv4(address->gid);
    if (address->flags & BTL_IB_ADDRESS_ROCE_V1) {
        return ipv4 ? 3 : WORST_GRADE;
    }
    if (mca_btl_ib_is_link_local(address->gid) || is_loopback(address->gid)) {
        return BTL_IB_LAST_RESORT;
    }
    return ipv4 ? 0 : 1;
}

static bool reaches_the_same_peers(const mca_btl_ib_address_t *a, const mca_btl_ib_address_t *b)
{
    return 0 == ((a->pkey ^ b->pkey) & BTL_IB_PARTITION) && a->prefix_bits == b->prefix_bits
           && mca_btl_ib_same_prefix(a->gid, b->gid, a->prefix_bits);
}

int mca_btl_ib_addresses_choose(const mca_btl_ib_address_t *found, int count,
                                int chosen[BTL_IB_MAX_PORT_ADDRESSES])
{
    int kept = 0;
    for (int grade = 0; grade <= WORST_GRADE; ++grade) {
        int room = grade < BTL_IB_LAST_RESORT ? BTL_IB_MAX_PORT_ADDRESSES : 1;
        for (int i = 0; i < count && kept < room; ++i) {
            bool wanted = grade == mca_btl_ib_address_grade(&found[i]);
            for (int k = 0; k < kept && wanted; ++k) {
                wanted = !reaches_the_same_peers(&found[chosen[k]], &found[i]);
            }
            if (wanted) {
                chosen[kept++] = i;
            }
        }
    }
    return kept;
}

bool mca_btl_ib_address_is_sane(const mca_btl_ib_address_t *address)
{
    return address->fabric <= BTL_IB_IWARP && address->method <= BTL_IB_METHOD_RDMACM
           && address->prefix_bits <= 128 && address->port < BTL_IB_MAX_PORTS
           && address->device < BTL_IB_MAX_PORTS && 0 < address->mtu && address->mtu <= LARGEST_MTU
           && 0 < address->read_depth && 0 < address->speed
           && address->max_message >= SMALLEST_MAX_MESSAGE;
}

const char *mca_btl_ib_fabric_name(int fabric)
{
    static const char *const names[] = {"InfiniBand", "RoCE", "iWARP"};
    return names[fabric];
}

void mca_btl_ib_append_ip(mca_btl_ib_text_t *text, const uint8_t ip[16], int prefix_bits)
{
    char written[INET6_ADDRSTRLEN];
    bool ipv4 = mca_btl_ib_is_ipv4(ip);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, ip + (ipv4 ? 12 : 0), written, sizeof(written));
    mca_btl_ib_append(text, "%s/%d", written, prefix_bits - (ipv4 ? 96 : 0));
}

void mca_btl_ib_append_address(mca_btl_ib_text_t *text, const mca_btl_ib_address_t *address)
{
    if (mca_btl_ib_routed_by_lid(address)) {
        char gid[INET6_ADDRSTRLEN];
        inet_ntop(AF_INET6, address->gid, gid, sizeof(gid));
        mca_btl_ib_append(text, "LID %u GID %s pkey 0x%04x", address->lid, gid, address->pkey);
    } else {
        mca_btl_ib_append_ip(text, address->gid, address->prefix_bits);
        mca_btl_ib_append(text, "%s", address->flags & BTL_IB_ADDRESS_ROCE_V1 ? " (RoCE v1)" : "");
    }
}
