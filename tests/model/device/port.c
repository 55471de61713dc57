/* Ports: their attributes and tables, and going down and up. */
#include <endian.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model.h"

#undef ibv_query_port

enum {
    PHYSICAL_POLLING = 2,
    PHYSICAL_LINK_UP = 5
};

struct port *port_of(const struct ibv_context *context, unsigned number)
{
    struct adapter *adapter = adapter_of(context);
    return number >= 1 && number <= adapter->port_count ? &adapter->ports[number - 1] : NULL;
}

/* The index of the partition, with either membership; or -1. */
int port_find_pkey(const struct port *port, uint16_t pkey)
{
    for (unsigned i = 0; i < port->pkey_count; i++) {
        if (0 == ((port->pkeys[i] ^ pkey) & 0x7fff)) {
            return (int) i;
        }
    }
    return -1;
}

bool port_is_up(const struct port *port)
{
    uint64_t down_until = port->down_until;
    return IBV_PORT_ACTIVE == port->state && (0 == down_until || now() >= down_until);
}

void host_wake(void)
{
    for (unsigned i = 0; i < fabric->process_count; i++) {
        if (0 == strcmp(fabric->processes[i].host, model.host)) {
            process_wake(&fabric->processes[i]);
        }
    }
}

void port_take_down(struct port *port, uint64_t duration)
{
    port->down_until = NEVER == duration ? NEVER : now() + duration;
    port->outages++;
    host_wake();
}

void port_announce(const struct device *device, const struct port *port, enum ibv_event_type type)
{
    struct ibv_async_event event = {.element.port_num = (int) port->number, .event_type = type};
    FOR_EACH(struct context, context, OBJECT_CONTEXT)
    {
        if (device == device_of(&context->ibv)) {
            event_push(&context->events, NULL, &event, sizeof(event));
        }
    }
    /* As on Soft-iWARP, connections end with their interface. */
    if (IBV_EVENT_PORT_ERR == type && KIND_IWARP == port->kind) {
        FOR_EACH(struct qp, qp, OBJECT_QP)
        {
            if (IBV_QPS_RTS == qp->responder->state && port == route_port(&qp->route)) {
                qp_fail(qp);
            }
        }
    }
}

uint64_t ports_report_changes(void)
{
    uint64_t next = NEVER;
    for (struct device *device = model.devices; device < model.devices + model.device_count;
         device++) {
        for (unsigned i = 0; i < device->adapter->port_count; i++) {
            const struct port *port = &device->adapter->ports[i];
            port_report_changes(device, port);
            if (device->outages_seen[i] != port->outages) {
                device->outages_seen[i] = port->outages;
                device->reported_down[i] = true;
                port_announce(device, port, IBV_EVENT_PORT_ERR);
            }
            if (device->reported_down[i] && port_is_up(port)) {
                device->reported_down[i] = false;
                port_announce(device, port, IBV_EVENT_PORT_ACTIVE);
            } else if (device->reported_down[i]) {
                next = MIN(next, port->down_until);
            }
        }
    }
    return next;
}

static void encode_speed(uint32_t gbps, struct ibv_port_attr *attr)
{
    enum {
        X1 = 1,
        X4 = 2,
        QDR = 4,
        FDR = 16,
        EDR = 32,
        HDR = 64,
        NDR = 128
    };
    static const struct {
        uint32_t gbps;
        uint8_t width, speed;
    } links[] = {{10, X1, QDR}, {25, X1, EDR},  {40, X4, QDR},  {50, X1, HDR},
                 {56, X4, FDR}, {100, X4, EDR}, {200, X4, HDR}, {400, X4, NDR},
 {800, X4, NDR} /* the field is too short for XDR */};
    for (size_t i = 0; i < COUNT(links); i++) {
        if (gbps == links[i].gbps) {
            attr->active_width = links[i].width;
            attr->active_speed = links[i].speed;
        }
    }
}

static void write_attribute(const struct device *device, const char *name, const char *value)
{
    char path[PATH_MAX], draft[PATH_MAX + 16];
    (void) snprintf(path, sizeof(path), "%s/%s", device->ibv.ibdev_path, name);
    for (char *at = path + strlen(model.directory); NULL != (at = strchr(at + 1, '/'));) {
        *at = '\0';
        (void) mkdir(path, 0777);
        *at = '/';
    }
    (void) snprintf(draft, sizeof(draft), "%s.%d", path, getpid());
    FILE *file = fopen(draft, "we");
    if (NULL == file || fprintf(file, "%s\n", value) < 0 || 0 != fclose(file)
        || 0 != rename(draft, path)) {
        give_up("cannot write %s: %s", path, strerror(errno));
    }
}

/* Only sysfs tells XDR from NDR to a program that was built with rdma-core 44, and shows a bond. */
void port_write_sysfs(const struct device *device, const struct port *port)
{
    if (800 == port->speed) {
        char name[32];
        (void) snprintf(name, sizeof(name), "ports/%u/rate", port->number);
        write_attribute(device, name, "800 Gb/sec (4X XDR)");
    }
    if (NO_BOND != port->bond) {
        write_attribute(device, "device/net/eth0/master/bonding/slaves", "eth0 eth1");
        write_attribute(device, "device/net/eth0/master/bonding/mode",
                        BOND_LACP == port->bond ? "802.3ad 4" : "active-backup 1");
    }
}

/* The kernel calls an iWARP port active only if its own interface has an IPv4 address, unless the
 * driver knows better. */
static enum ibv_port_state reported_state(const struct adapter *adapter, const struct port *port)
{
    if (IBV_PORT_ACTIVE != port->state || !port_is_up(port)) {
        return IBV_PORT_ACTIVE == port->state ? IBV_PORT_DOWN : port->state;
    }
    bool active = !adapter->needs_ipv4;
    for (const struct address *at = port->gids; at < port->gids + port->gid_count; at++) {
        active |= at->valid && 0 == at->vlan && gid_is_ipv4(&at->gid);
    }
    return active ? IBV_PORT_ACTIVE : IBV_PORT_INIT;
}

/* An iWARP port shows one GID, which is no address. */
static uint32_t gid_table_length(const struct port *port)
{
    return KIND_IWARP == port->kind ? 1 : port->gid_count;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    const struct port *port = port_of(context, port_num);
    if (NULL == port) {
        return errno = EINVAL;
    }
    bool ib = KIND_IB == port->kind;
    const struct adapter *adapter = adapter_of(context);
    enum ibv_port_state state = reported_state(adapter, port);
    struct ibv_port_attr attr = {
        .state = state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = port->mtu,
        .gid_tbl_len = (int) gid_table_length(port),
        .max_msg_sz = adapter->tells_msg_sz ? adapter->max_msg_sz : 0,
        .pkey_tbl_len = port->pkey_count,
        .lid = IBV_PORT_ACTIVE == port->state && !port->extended_lid ? port->lid : 0,
        .sm_lid = ib,
        .max_vl_num = 1,
        .subnet_timeout = ib ? 18 : 0,
        .phys_state = IBV_PORT_DOWN == state ? PHYSICAL_POLLING : PHYSICAL_LINK_UP,
        .link_layer = ib ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = port->grh || KIND_ROCE == port->kind ? IBV_QPF_GRH_REQUIRED : 0,
    };
    encode_speed(port->speed, &attr);
    memcpy(port_attr, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

/* Padded with zeros, as an iWARP port shows it. */
union ibv_gid port_mac(const struct port *port)
{
    return (union ibv_gid){.raw = {2, 0, 0, 0, model.host_number, port->index_in_host}};
}

unsigned netdev_index(const struct port *port, unsigned vlan)
{
    return (port->index_in_host + 1) * 10000 + vlan;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    const struct port *port = port_of(context, port_num);
    if (NULL == port || gid_index >= gid_table_length(port) || 0 != flags
        || entry_size < sizeof(*entry)) {
        return EINVAL;
    }
    const struct address *address = &port->gids[gid_index];
    *entry = (struct ibv_gid_entry){address->gid, gid_index, port_num, IBV_GID_TYPE_IB, 0};
    if (KIND_IWARP == port->kind) {
        entry->gid = port_mac(port);
        entry->ndev_ifindex = netdev_index(port, 0);
        return 0;
    }
    if (KIND_ROCE == port->kind) {
        entry->gid_type = address->v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
        entry->ndev_ifindex = netdev_index(port, address->vlan);
    }
    return address->valid ? 0 : ENODATA;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    size_t count = 0;
    for (unsigned port = 1; port <= adapter_of(context)->port_count; port++) {
        for (unsigned index = 0; index < MAX_GIDS; index++) {
            struct ibv_gid_entry entry;
            if (0 != _ibv_query_gid_ex(context, port, index, &entry, flags, entry_size)) {
                continue;
            }
            if (count == max_entries) {
                return -EINVAL;
            }
            entries[count++] = entry;
        }
    }
    return (ssize_t) count;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry;
    if (EINVAL == ibv_query_gid_ex(context, port_num, index, &entry, 0)) {
        errno = EINVAL;
        return -1;
    }
    *gid = entry.gid;
    return 0;
}

/* Private to rdma-core, and used by ibv_devinfo. The type is 1 for RoCE v2 and otherwise 0. */
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
                              int *type)
{
    struct ibv_gid_entry entry;
    int error = ibv_query_gid_ex(context, port_num, index, &entry, 0);
    *type = 0 == error && IBV_GID_TYPE_ROCE_V2 == entry.gid_type;
    return EINVAL == error ? -1 : 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    const struct port *port = port_of(context, port_num);
    if (NULL == port || (unsigned) index >= port->pkey_count) {
        errno = EINVAL;
        return -1;
    }
    *pkey = htobe16(port->pkeys[index]);
    return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
    __be16 entry;
    for (int index = 0; 0 == ibv_query_pkey(context, port_num, index, &entry); index++) {
        if (pkey == entry) {
            return index;
        }
    }
    return -1;
}
