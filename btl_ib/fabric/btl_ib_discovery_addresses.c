/* Finds a port's addresses in its GID and partition tables and on its network interfaces. */
#include "btl_ib/fabric/btl_ib_discovery.h"

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <sys/param.h>

enum {
    MAX_FOUND = 128,
    MAX_READ_DEPTH = 16,
    IPOIB_ADDRESS_SIZE = 20,
    EXTENDED_LID_GID_INDEX = 1,
    /* For a port that states no limit, as MANA's. Longer transfers go in several requests. */
    MODEST_MAX_MESSAGE = 16 << 20,
};

typedef struct {
    uint8_t ip[16];
    int prefix_bits;
    char interface[IF_NAMESIZE];
} ip_t;

typedef struct {
    mca_btl_ib_discovery_t *discovery;
    mca_btl_ib_discovered_port_t *port;
    mca_btl_ib_local_address_t common; /* what all of the port's addresses share */
    char interfaces[MAX_FOUND][IF_NAMESIZE];
    int interface_count;
    ip_t ips[MAX_FOUND]; /* on those interfaces */
    int ip_count;
    mca_btl_ib_local_address_t found[MAX_FOUND];
    int found_count;
    bool named;  /* an entry of the list in force gives this device or port */
    bool listed; /* or one of its interfaces or addresses */
} search_t;

/* With a NULL `ip`, only the interface's name counts. */
static bool list_names(search_t *search, const char *interface, const uint8_t *ip)
{
    const mca_btl_ib_patterns_t *list = mca_btl_ib_list_in_force();
    uint32_t matched = 0;
    for (int i = 0; i < list->count; ++i) {
        const mca_btl_ib_pattern_t *pattern = &list->patterns[i];
        bool match = NULL != ip ? mca_btl_ib_pattern_names_ip(pattern, interface, ip)
                                : mca_btl_ib_pattern_names_interface(pattern, interface);
        matched |= (uint32_t) match << i;
    }
    search->discovery->patterns_matched |= matched;
    search->listed |= 0 != matched;
    return 0 != matched;
}

static bool list_allows_port(const search_t *search)
{
    return (search->named || search->listed) == mca_btl_ib_including();
}

/* To exclude a range is to exclude its interface, or the link would stay in use under its other
 * addresses. */
static bool list_allows_ip(search_t *search, const ip_t *ip)
{
    bool listed = search->named;
    for (int i = 0; i < search->ip_count; ++i) {
        const ip_t *other = &search->ips[i];
        if (ip == other
            || (!mca_btl_ib_including() && 0 == strcmp(ip->interface, other->interface))) {
            listed |= list_names(search, other->interface, other->ip);
        }
    }
    return listed == mca_btl_ib_including();
}

/* `ip` is NULL for an address that stands for the whole port. */
static void add(search_t *search, mca_btl_ib_local_address_t address, const ip_t *ip)
{
    if (!(NULL != ip ? list_allows_ip(search, ip) : list_allows_port(search))) {
        return;
    }
    if (NULL != ip) {
        memcpy(address.wire.gid, ip->ip, 16);
        address.wire.prefix_bits = ip->prefix_bits;
        address.ifindex = if_nametoindex(ip->interface);
    }
    if (search->found_count < MAX_FOUND) {
        search->found[search->found_count++] = address;
    }
}

/* Maps IPv4 into IPv6; `fill` is what goes before the ffff, which in a netmask is all ones. */
static void read_ip(const struct sockaddr *from, int family, uint8_t fill, uint8_t to[16])
{
    if (AF_INET == family) {
        memset(to, fill, 10);
        to[10] = to[11] = 0xff;
        memcpy(to + 12, &((const struct sockaddr_in *) (const void *) from)->sin_addr, 4);
    } else {
        memcpy(to, &((const struct sockaddr_in6 *) (const void *) from)->sin6_addr, 16);
    }
}

static void collect_ip(search_t *search, const char *interface, const struct ifaddrs *entry)
{
    ip_t ip = {0};
    uint8_t mask[16];
    read_ip(entry->ifa_addr, entry->ifa_addr->sa_family, 0, ip.ip);
    read_ip(entry->ifa_netmask, entry->ifa_addr->sa_family, 0xff, mask);
    for (int i = 0; i < 16; ++i) {
        ip.prefix_bits += __builtin_popcount(mask[i]);
    }
    (void) snprintf(ip.interface, sizeof(ip.interface), "%s", interface);
    (void) list_names(search, interface, ip.ip);
    if (!mca_btl_ib_is_link_local(ip.ip)) {
        mca_btl_ib_append(&search->discovery->choices, " ");
        mca_btl_ib_append_ip(&search->discovery->choices, ip.ip, ip.prefix_bits);
    }
    /* A VLAN that is down keeps its IPv4 addresses, and their GIDs. */
    if ((entry->ifa_flags & IFF_UP) && search->ip_count < MAX_FOUND) {
        search->ips[search->ip_count++] = ip;
    }
}

static void collect_ips(search_t *search, const char *interface)
{
    bool known = MAX_FOUND == search->interface_count;
    for (int i = 0; i < search->interface_count; ++i) {
        known |= 0 == strcmp(interface, search->interfaces[i]);
    }
    if (known) {
        return;
    }
    (void) snprintf(search->interfaces[search->interface_count++], IF_NAMESIZE, "%s", interface);
    (void) list_names(search, interface, NULL);
    mca_btl_ib_append(&search->discovery->choices, " %s", interface);
    size_t length = strlen(interface);
    for (const struct ifaddrs *at = search->discovery->interfaces; NULL != at; at = at->ifa_next) {
        int family = NULL != at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        /* An IPv4 alias is listed as eth0:1. */
        if ((AF_INET == family || AF_INET6 == family) && strcspn(at->ifa_name, ":") == length
            && 0 == strncmp(at->ifa_name, interface, length)) {
            collect_ip(search, interface, at);
        }
    }
}

/* Of the interfaces whose hardware address is `size` bytes long and ends in these. */
static void collect_ips_by_hardware(search_t *search, size_t size, const uint8_t *end,
                                    size_t length)
{
    for (const struct ifaddrs *at = search->discovery->interfaces; NULL != at; at = at->ifa_next) {
        const struct sockaddr_ll *link = (const void *) at->ifa_addr;
        if (NULL == link || AF_PACKET != link->sll_family || size != link->sll_halen) {
            continue;
        }
        /* It may be longer than the field that is declared for it. */
        const char *hardware = (const char *) link + offsetof(struct sockaddr_ll, sll_addr);
        if (0 == memcmp(hardware + size - length, end, length)) {
            collect_ips(search, at->ifa_name);
        }
    }
}

static void add_every_ip(search_t *search)
{
    for (int i = 0; i < search->ip_count; ++i) {
        add(search, search->common, &search->ips[i]);
    }
}

static void add_partitions(search_t *search)
{
    mca_btl_ib_discovered_port_t *port = search->port;
    int wanted = mca_btl_ib_settings.pkey;
    mca_btl_ib_text_t present = {0};
    for (int i = 0; i < port->attr.pkey_tbl_len; ++i) {
        __be16 entry;
        if (0 != ibv_query_pkey(port->context, port->number, i, &entry)
            || 0 == (ntohs(entry) & BTL_IB_PARTITION)) {
            continue;
        }
        mca_btl_ib_append(&present, " 0x%04x", ntohs(entry));
        if (BTL_IB_AUTO == wanted || 0 == ((wanted ^ ntohs(entry)) & BTL_IB_PARTITION)) {
            search->common.wire.pkey = ntohs(entry);
            search->common.pkey_index = i;
            add(search, search->common, NULL);
        }
    }
    if (0 == search->found_count && list_allows_port(search) && BTL_IB_AUTO != wanted) {
        mca_btl_ib_pass_over(port, "it is not in partition 0x%04x (btl_ib_pkey); its keys are%s",
                             wanted, present.text);
    }
}

/* Verbs shows an Omni-Path LID from 0xc000 on as 0. The port then has a second GID that holds
 * the LID, and a sender's driver takes it from there. */
static void use_extended_lid(search_t *search)
{
    static const uint8_t marker[] = {0x00, 0x06, 0x6a};
    const mca_btl_ib_discovered_port_t *port = search->port;
    union ibv_gid gid;
    if (0 == ibv_query_gid(port->context, port->number, EXTENDED_LID_GID_INDEX, &gid)
        && 0 == memcmp(gid.raw + 8, marker, sizeof(marker))) {
        memcpy(search->common.wire.gid, gid.raw, 16);
        search->common.wire.flags |= BTL_IB_ADDRESS_NEEDS_GRH;
    }
}

static void search_infiniband(search_t *search)
{
    mca_btl_ib_discovered_port_t *port = search->port;
    int index = MAX(mca_btl_ib_settings.gid_index, 0);
    union ibv_gid gid;
    if (0 != ibv_query_gid(port->context, port->number, index, &gid)
        || 0 == gid.global.interface_id) {
        mca_btl_ib_pass_over(port, "it has no GID at index %d; check btl_ib_gid_index", index);
        return;
    }
    search->common.gid_index = index;
    collect_ips_by_hardware(search, IPOIB_ADDRESS_SIZE, gid.raw + 8, 8); /* the port's GUID */
    if (BTL_IB_METHOD_RDMACM == port->method) {
        add_every_ip(search);
        return;
    }
    memcpy(search->common.wire.gid, gid.raw, 16);
    search->common.wire.prefix_bits = 64;
    if (0 == port->attr.lid) {
        use_extended_lid(search);
    }
    add_partitions(search);
}

/* A VLAN or a container's interface may carry less than its port. RoCE's headers take 96 bytes. */
static uint8_t mtu_within_interface(uint8_t mtu, const char *interface)
{
    struct ifreq request = {0};
    (void) snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return mtu;
    }
    if (0 == ioctl(fd, SIOCGIFMTU, &request)) {
        while (mtu > IBV_MTU_256 && (128 << mtu) + 96 > request.ifr_mtu) {
            --mtu;
        }
    }
    close(fd);
    return mtu;
}

static void add_roce_gid(search_t *search, const struct ibv_gid_entry *entry, const char *interface)
{
    mca_btl_ib_local_address_t address = search->common;
    address.gid_index = (int) entry->gid_index;
    address.wire.mtu = mtu_within_interface(address.wire.mtu, interface);
    bool version_1 = IBV_GID_TYPE_ROCE_V2 != entry->gid_type;
    address.wire.flags |= version_1 ? BTL_IB_ADDRESS_ROCE_V1 : 0;
    for (int i = 0; i < search->ip_count; ++i) {
        const ip_t *ip = &search->ips[i];
        if (0 == memcmp(ip->ip, entry->gid.raw, 16) && 0 == strcmp(ip->interface, interface)) {
            add(search, address, ip);
            return;
        }
    }
    /* The GID made from the MAC address needs no IP address, unless it travels over IP. */
    if (version_1 && BTL_IB_METHOD_UD == search->port->method) {
        memcpy(address.wire.gid, entry->gid.raw, 16);
        address.wire.prefix_bits = 64;
        add(search, address, NULL);
    }
}

/* False for a hole. Another container's entry may bear the index of an interface of ours, but has
 * none of its addresses. */
static bool read_gid(search_t *search, int index, struct ibv_gid_entry *entry,
                     char interface[IF_NAMESIZE])
{
    return 0 == ibv_query_gid_ex(search->port->context, search->port->number, index, entry, 0)
           && NULL != if_indextoname(entry->ndev_ifindex, interface);
}

static void search_roce(search_t *search)
{
    int wanted = mca_btl_ib_settings.gid_index;
    mca_btl_ib_text_t present = {0};
    for (int i = 0; i < search->port->attr.gid_tbl_len; ++i) {
        struct ibv_gid_entry entry;
        char interface[IF_NAMESIZE];
        if (!read_gid(search, i, &entry, interface)) {
            continue;
        }
        mca_btl_ib_append(&present, " %d", i);
        collect_ips(search, interface);
        if (BTL_IB_AUTO == wanted || i == wanted) {
            add_roce_gid(search, &entry, interface);
        }
    }
    if (0 == search->found_count && list_allows_port(search) && BTL_IB_AUTO != wanted) {
        mca_btl_ib_pass_over(search->port,
                             "it has no usable GID at btl_ib_gid_index %d; its table holds%s",
                             wanted, present.text);
    }
}

/* The one GID begins with the port's MAC address, which its VLANs share. Only newer kernels also
 * give the interface. */
static void search_iwarp(search_t *search)
{
    struct ibv_gid_entry entry;
    char interface[IF_NAMESIZE];
    if (read_gid(search, 0, &entry, interface)) {
        collect_ips(search, interface);
    }
    union ibv_gid gid;
    if (0 == ibv_query_gid(search->port->context, search->port->number, 0, &gid)) {
        collect_ips_by_hardware(search, ETH_ALEN, gid.raw, ETH_ALEN);
    }
    add_every_ip(search);
}

static mca_btl_ib_address_t describe_port(const mca_btl_ib_discovered_port_t *port)
{
    const mca_btl_ib_settings_t *settings = &mca_btl_ib_settings;
    /* A power of two, since some drivers round up. */
    int depth = MAX_READ_DEPTH;
    while (depth > MIN(port->limits.max_qp_rd_atom, port->limits.max_qp_init_rd_atom)
           && depth > 1) {
        depth /= 2;
    }
    int mtu = MAX(port->attr.active_mtu, IBV_MTU_256);
    while (BTL_IB_AUTO != settings->mtu && mtu > IBV_MTU_256 && 128 << mtu > settings->mtu) {
        --mtu;
    }
    /* Without receiver-not-ready retries, as on iWARP, only exact credits are safe. */
    bool srq = settings->use_srq && port->limits.max_srq > 0 && BTL_IB_IWARP != port->fabric;
    return (mca_btl_ib_address_t){
        .max_message = 0 != port->attr.max_msg_sz ? port->attr.max_msg_sz : MODEST_MAX_MESSAGE,
        .speed = port->speed,
        .lid = port->attr.lid,
        .pkey = BTL_IB_FULL_MEMBER | BTL_IB_PARTITION,
        .fabric = port->fabric,
        .method = port->method,
        .flags = (srq ? BTL_IB_ADDRESS_HAS_SRQ : 0)
                 | (port->attr.flags & IBV_QPF_GRH_REQUIRED ? BTL_IB_ADDRESS_NEEDS_GRH : 0),
        .mtu = mtu,
        .read_depth = depth,
    };
}

void mca_btl_ib_discover_addresses(mca_btl_ib_discovery_t *discovery,
                                   mca_btl_ib_discovered_port_t *port)
{
    search_t search = {.discovery = discovery, .port = port, .common.wire = describe_port(port)};
    search.named = mca_btl_ib_discovery_list_port(discovery, port);
    if (BTL_IB_INFINIBAND == port->fabric) {
        search_infiniband(&search);
    } else if (BTL_IB_ROCE == port->fabric) {
        search_roce(&search);
    } else {
        search_iwarp(&search);
    }

    mca_btl_ib_address_t found[MAX_FOUND];
    int chosen[BTL_IB_MAX_PORT_ADDRESSES];
    for (int i = 0; i < search.found_count; ++i) {
        found[i] = search.found[i].wire;
    }
    port->address_count = mca_btl_ib_addresses_choose(found, search.found_count, chosen);
    for (int i = 0; i < port->address_count; ++i) {
        port->addresses[i] = search.found[chosen[i]];
    }
    if (port->address_count > 0) {
        return;
    }
    if (!list_allows_port(&search)) {
        mca_btl_ib_pass_over(port, "%s",
                             mca_btl_ib_including() ? "it is not in btl_ib_if_include"
                                                    : "it is in btl_ib_if_exclude");
    } else if (mca_btl_ib_routed_by_lid(&search.common.wire)) {
        mca_btl_ib_pass_over(port, "it is in no partition; check the subnet manager");
    } else {
        mca_btl_ib_pass_over(port, "it has no usable IP address; give its interface one%s",
                             BTL_IB_INFINIBAND == port->fabric ? ", or set btl_ib_connect to ud"
                                                               : "");
    }
}
