/* What a pretend host shows of itself outside verbs: its name, interfaces and device files. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>

#pragma GCC visibility push(default)
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>
#pragma GCC visibility pop

#include "model.h"

#define REAL(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

#define MANAGEMENT_NETWORK 0x7f000100 /* 127.0.1.0 */
#define IPOIB_ADDRESS_SIZE 20         /* flags, a queue pair number, and the GID */

struct interface {
    struct ifaddrs entry;
    struct sockaddr_in6 address, netmask;
    union {
        struct sockaddr_ll link;
        uint8_t link_bytes[offsetof(struct sockaddr_ll, sll_addr) + IPOIB_ADDRESS_SIZE];
    };
    char name[NAME_SIZE + 8];
};

int uname(struct utsname *name)
{
    int result = REAL(uname)(name);
    const char *host = getenv("IBMODEL_HOST");
    if (0 == result && NULL != host) {
        (void) snprintf(name->nodename, sizeof(name->nodename), "%s", host);
    }
    return result;
}

int gethostname(char *name, size_t len)
{
    struct utsname system;
    int result = uname(&system);
    (void) snprintf(name, len, "%s", system.nodename);
    return result;
}

static const char *device_file(const char *path)
{
    static const char uverbs[] = "/dev/infiniband/uverbs";
    if (0 == strcmp(path, "/sys/class/infiniband")) {
        return "/sys/class"; /* openib asks only whether it is a folder */
    }
    bool ours = 0 == strncmp(path, uverbs, strlen(uverbs))
                || 0 == strcmp(path, "/dev/infiniband/rdma_cm");
    return ours && 0 != model.device_count ? "/dev/null" : path;
}

int access(const char *name, int type)
{
    return REAL(access)(device_file(name), type);
}

int stat(const char *restrict file, struct stat *restrict buf)
{
    return REAL(stat)(device_file(file), buf);
}

/* The ports that have an interface. A process sees them once it has listed its devices. */
static const struct port *next_port(const struct port *after)
{
    for (unsigned i = 0; i < model.device_count; i++) {
        const struct adapter *adapter = model.devices[i].adapter;
        for (const struct port *port = adapter->ports; port < adapter->ports + adapter->port_count;
             port++) {
            if ((KIND_IB != port->kind || port->ipoib.valid)
                && (NULL == after || port->index_in_host > after->index_in_host)) {
                return port;
            }
        }
    }
    return NULL;
}

static char *interface_name(const struct port *port, unsigned vlan, char *name)
{
    (void) snprintf(name, IF_NAMESIZE, 0 == vlan ? "%.10s" : "%.10s.%u", port->netdev, vlan % 4096);
    return name;
}

/* Slot -1 is the port's own interface; each GID may add that of its VLAN. */
static unsigned vlan_at(const struct port *port, int slot)
{
    return slot < 0 ? 0 : port->gids[slot].vlan;
}

char *if_indextoname(unsigned int ifindex, char ifname[IF_NAMESIZE])
{
    for (const struct port *port = NULL; NULL != (port = next_port(port));) {
        for (int slot = -1; slot < (int) port->gid_count; slot++) {
            if (ifindex == netdev_index(port, vlan_at(port, slot))) {
                return interface_name(port, vlan_at(port, slot), ifname);
            }
        }
    }
    return REAL(if_indextoname)(ifindex, ifname);
}

unsigned int if_nametoindex(const char *ifname)
{
    for (const struct port *port = NULL; NULL != (port = next_port(port));) {
        for (int slot = -1; slot < (int) port->gid_count; slot++) {
            char name[IF_NAMESIZE];
            if (0 == strcmp(ifname, interface_name(port, vlan_at(port, slot), name))) {
                return netdev_index(port, vlan_at(port, slot));
            }
        }
    }
    return REAL(if_nametoindex)(ifname);
}

struct sockaddr_in6 socket_address(const union ibv_gid *gid, in_port_t port)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = port};
    if (gid_is_ipv4(gid)) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = port};
        memcpy(&ipv4.sin_addr, &gid->raw[12], sizeof(ipv4.sin_addr));
        memcpy(&address, &ipv4, sizeof(ipv4));
    } else {
        memcpy(&address.sin6_addr, gid->raw, sizeof(gid->raw));
    }
    return address;
}

static struct ifaddrs *describe(const struct port *port, const struct address *address)
{
    struct interface *interface = allocate(sizeof(*interface));
    interface->address = socket_address(&address->gid, 0);
    interface->netmask = interface->address;
    bool ipv4 = gid_is_ipv4(&address->gid);
    uint8_t *mask = ipv4 ? (uint8_t *) &((struct sockaddr_in *) &interface->netmask)->sin_addr
                         : interface->netmask.sin6_addr.s6_addr;
    for (int bit = ipv4 ? 96 : 0; bit < 128; bit += 8) {
        *mask++ = 0xff00 >> MAX(0, MIN(8, address->prefix_bits - bit));
    }
    if (!ipv4 && IN6_IS_ADDR_LINKLOCAL(&interface->address.sin6_addr)) {
        interface->address.sin6_scope_id = netdev_index(port, address->vlan);
    }
    interface->entry = (struct ifaddrs){
        .ifa_name = interface_name(port, address->vlan, interface->name),
        .ifa_flags = IFF_UP | (port_is_up(port) ? IFF_RUNNING : 0),
        .ifa_addr = (struct sockaddr *) &interface->address,
        .ifa_netmask = (struct sockaddr *) &interface->netmask,
        .ifa_data = &model, /* marks the entry as ours */
    };
    return &interface->entry;
}

/* The hardware address, by which a program finds the interfaces of an IPoIB or iWARP port. */
static struct ifaddrs *describe_link(const struct port *port, unsigned vlan)
{
    struct interface *interface = allocate(sizeof(*interface));
    uint8_t *hardware = interface->link_bytes + offsetof(struct sockaddr_ll, sll_addr);
    interface->link.sll_family = AF_PACKET;
    if (KIND_IB == port->kind) {
        interface->link.sll_halen = IPOIB_ADDRESS_SIZE;
        memcpy(hardware + 4, port->gids[0].gid.raw, sizeof(union ibv_gid));
    } else {
        interface->link.sll_halen = 6;
        memcpy(hardware, port_mac(port).raw, 6);
    }
    interface->entry = (struct ifaddrs){.ifa_name = interface_name(port, vlan, interface->name),
                                        .ifa_flags = IFF_UP,
                                        .ifa_addr = (struct sockaddr *) &interface->link,
                                        .ifa_data = &model};
    return &interface->entry;
}

/* Returns the new end of the list. */
static struct ifaddrs **add_address(struct ifaddrs **end, const struct port *port,
                                    const struct address *address)
{
    if (KIND_ROCE != port->kind) {
        *end = describe_link(port, address->vlan);
        end = &(*end)->ifa_next;
    }
    *end = describe(port, address);
    return &(*end)->ifa_next;
}

/* Every host has a management network that no fault touches. It is really loopback. */
static struct ifaddrs *describe_management(void)
{
    struct interface *interface = allocate(sizeof(*interface));
    struct sockaddr_in *address = (void *) &interface->address,
                       *netmask = (void *) &interface->netmask;
    address->sin_family = netmask->sin_family = AF_INET;
    address->sin_addr.s_addr = htonl(MANAGEMENT_NETWORK | model.host_number);
    netmask->sin_addr.s_addr = htonl(IN_CLASSC_NET);
    interface->entry = (struct ifaddrs){.ifa_name = strcpy(interface->name, "mgmt0"),
                                        .ifa_flags = IFF_UP | IFF_RUNNING,
                                        .ifa_addr = (struct sockaddr *) address,
                                        .ifa_netmask = (struct sockaddr *) netmask,
                                        .ifa_data = &model};
    return &interface->entry;
}

static bool is_this_machine(struct in_addr ip)
{
    struct ifaddrs *all;
    bool found = IN_LOOPBACKNET == ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT;
    if (!found && 0 == REAL(getifaddrs)(&all)) {
        for (const struct ifaddrs *at = all; NULL != at; at = at->ifa_next) {
            found
                |= NULL != at->ifa_addr && AF_INET == at->ifa_addr->sa_family
                   && ip.s_addr == ((struct sockaddr_in *) (void *) at->ifa_addr)->sin_addr.s_addr;
        }
        REAL(freeifaddrs)(all);
    }
    return found;
}

/* The ports' addresses exist only in the model, so no packet may leave the machine for one. */
int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
    if (AF_INET == addr.__sockaddr__->sa_family
        && !is_this_machine(addr.__sockaddr_in__->sin_addr)) {
        errno = ENETUNREACH;
        return -1;
    }
    return REAL(connect)(fd, addr, len);
}

int getifaddrs(struct ifaddrs **ifap)
{
    if (0 != REAL(getifaddrs)(ifap)) {
        return -1;
    }
    while (NULL != *ifap) {
        ifap = &(*ifap)->ifa_next;
    }
    if (0 != model.device_count) {
        *ifap = describe_management();
        ifap = &(*ifap)->ifa_next;
    }
    for (const struct port *port = NULL; NULL != (port = next_port(port));) {
        if (KIND_IB == port->kind) {
            ifap = add_address(ifap, port, &port->ipoib);
            continue;
        }
        for (const struct address *address = port->gids; address < port->gids + port->gid_count;
             address++) {
            if (address->valid && !address->v1 && !address->foreign) {
                ifap = add_address(ifap, port, address);
            }
        }
    }
    return 0;
}

void freeifaddrs(struct ifaddrs *ifa)
{
    for (struct ifaddrs **link = &ifa; NULL != *link;) {
        struct ifaddrs *entry = *link;
        if (&model == entry->ifa_data) {
            *link = entry->ifa_next;
            free(entry);
        } else {
            link = &entry->ifa_next;
        }
    }
    REAL(freeifaddrs)(ifa);
}
