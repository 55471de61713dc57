#include "btl_ib/fabric/btl_ib_fabric.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

mca_btl_ib_fabric_t mca_btl_ib_fabric;
static mca_btl_ib_fabric_t *const fabric = &mca_btl_ib_fabric;
static int adapter_of_device[BTL_IB_MAX_PORTS];

static mca_btl_ib_device_t *open_device(mca_btl_ib_discovery_t *discovery,
                                        mca_btl_ib_discovered_port_t *port)
{
    for (int i = 0; i < fabric->device_count; ++i) {
        if (port->context == fabric->devices[i].context) {
            return &fabric->devices[i];
        }
    }
    struct ibv_pd *pd = ibv_alloc_pd(port->context);
    if (NULL == pd) {
        mca_btl_ib_pass_over(port, "ibv_alloc_pd failed: %s", strerror(errno));
        return NULL;
    }
    (void) fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK);
    int index = fabric->device_count++;
    fabric->devices[index] = (mca_btl_ib_device_t){.context = port->context,
                                                   .pd = pd,
                                                   .limits = port->limits,
                                                   .index = index,
                                                   .iwarp = BTL_IB_IWARP == port->fabric,
                                                   .stands_by = true,
                                                   .key = BTL_IB_KEYLESS,
                                                   .inline_ceiling = UINT32_MAX};
    adapter_of_device[index] = port->adapter;
    discovery->contexts[port->adapter] = NULL;
    return &fabric->devices[index];
}

/* Leaves room for one address of each of the ports to come. */
static void add_port(const mca_btl_ib_discovered_port_t *discovered, mca_btl_ib_device_t *device,
                     uint8_t flags, int ports_to_come)
{
    int index = fabric->port_count++;
    mca_btl_ib_port_t *port = &fabric->ports[index];
    *port = (mca_btl_ib_port_t){
        .device = device, .number = discovered->number, .links = discovered->links};
    memcpy(port->name, discovered->name, sizeof(port->name));
    int room = BTL_IB_MAX_ADDRESSES - fabric->address_count - ports_to_come;
    for (int i = 0; i < discovered->address_count && i < room; ++i) {
        mca_btl_ib_local_address_t *address = &fabric->addresses[fabric->address_count++];
        *address = discovered->addresses[i];
        address->wire.port = index;
        address->wire.device = device->index;
        address->wire.flags |= flags;
    }
}

bool mca_btl_ib_fabric_open(mca_btl_ib_discovery_t *discovery, const mca_btl_ib_ranking_t *ranking)
{
    memset(fabric, 0, sizeof(*fabric));
    int anchor_adapter = discovery->ports[ranking->anchor].adapter;
    int usable = 0;
    for (int i = 0; i < discovery->port_count; ++i) {
        const mca_btl_ib_discovered_port_t *port = &discovery->ports[i];
        if ('\0' == port->passed_over[0]) {
            fabric->several_adapters |= anchor_adapter != port->adapter
                                        && mca_btl_ib_may_share_transfers(
                                            &port->addresses[0].wire,
                                            &discovery->ports[ranking->anchor].addresses[0].wire);
            ++usable;
        }
    }
    for (int i = 0; i < ranking->count; ++i) {
        mca_btl_ib_discovered_port_t *port = &discovery->ports[ranking->ports[i]];
        mca_btl_ib_device_t *device = open_device(discovery, port);
        if (NULL == device) {
            mca_btl_ib_fabric_close(discovery);
            return false;
        }
        if (i < ranking->active_count && device->stands_by) {
            device->stands_by = false;
            device->key = fabric->key_count++;
        }
        bool anchor = anchor_adapter == port->adapter;
        if (anchor) {
            fabric->anchor = device->index;
        }
        add_port(port, device,
                 (i >= ranking->rail_count ? BTL_IB_ADDRESS_SPARE : 0)
                     | (anchor ? BTL_IB_ADDRESS_ANCHOR : 0)
                     | (anchor && mca_btl_ib_has_atomics(device) ? BTL_IB_ADDRESS_ATOMICS : 0)
                     | (usable > ranking->count ? BTL_IB_ADDRESS_MORE_PORTS : 0),
                 ranking->count - 1 - i);
        fabric->ports[i].stands_by = i >= ranking->active_count;
    }
    return true;
}

void mca_btl_ib_fabric_close(mca_btl_ib_discovery_t *discovery)
{
    for (int i = 0; i < fabric->device_count; ++i) {
        mca_btl_ib_device_t *device = &fabric->devices[i];
        ibv_dealloc_pd(device->pd);
        if (NULL != discovery) {
            discovery->contexts[adapter_of_device[i]] = device->context;
        } else {
            ibv_close_device(device->context);
        }
    }
    fabric->device_count = fabric->port_count = fabric->address_count = 0;
}

void mca_btl_ib_fabric_refresh_gids(const mca_btl_ib_port_t *port)
{
    struct ibv_port_attr attr;
    if (0 != ibv_query_port(port->device->context, port->number, &attr)) {
        return;
    }
    for (int index = 0; index < attr.gid_tbl_len; ++index) {
        struct ibv_gid_entry entry;
        if (0 != ibv_query_gid_ex(port->device->context, port->number, index, &entry, 0)) {
            continue;
        }
        bool version_1 = IBV_GID_TYPE_ROCE_V1 == entry.gid_type;
        for (int i = 0; i < fabric->address_count; ++i) {
            mca_btl_ib_local_address_t *address = &fabric->addresses[i];
            if (port == mca_btl_ib_port_of(address) && entry.ndev_ifindex == address->ifindex
                && version_1 == !!(address->wire.flags & BTL_IB_ADDRESS_ROCE_V1)
                && 0 == memcmp(entry.gid.raw, address->wire.gid, 16)) {
                address->gid_index = index;
            }
        }
    }
}

static bool holds_partition(const mca_btl_ib_local_address_t *address, int index)
{
    const mca_btl_ib_port_t *port = mca_btl_ib_port_of(address);
    __be16 entry;
    return 0 == ibv_query_pkey(port->device->context, port->number, index, &entry)
           && (address->wire.pkey == ntohs(entry)
               || (address->wire.pkey | BTL_IB_FULL_MEMBER) == ntohs(entry));
}

const char *mca_btl_ib_fabric_refresh_lid(mca_btl_ib_local_address_t *address)
{
    const mca_btl_ib_port_t *port = mca_btl_ib_port_of(address);
    struct ibv_port_attr attr;
    /* Until the port is active, the subnet manager has not had its last word. */
    if (0 != ibv_query_port(port->device->context, port->number, &attr)
        || IBV_PORT_ACTIVE != attr.state) {
        return address->lost;
    }
    if (attr.lid != address->wire.lid) {
        return "the port's LID has changed";
    }
    if (holds_partition(address, address->pkey_index)) {
        return NULL;
    }
    for (int index = 0; index < attr.pkey_tbl_len; ++index) {
        if (holds_partition(address, index)) {
            address->pkey_index = index;
            return NULL;
        }
    }
    return "the port has left the partition";
}
