#include "btl_ib/fabric/btl_ib_discovery.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int fabric_of(const mca_btl_ib_discovered_port_t *port)
{
    if (IBV_TRANSPORT_IWARP == port->verbs_device->transport_type) {
        return BTL_IB_IWARP;
    }
    return IBV_LINK_LAYER_ETHERNET == port->attr.link_layer ? BTL_IB_ROCE : BTL_IB_INFINIBAND;
}

static int method_for(int fabric)
{
    if (BTL_IB_AUTO != mca_btl_ib_settings.connect) {
        return mca_btl_ib_settings.connect;
    }
    return BTL_IB_INFINIBAND == fabric || !BTL_IB_HAVE_RDMACM ? BTL_IB_METHOD_UD
                                                              : BTL_IB_METHOD_RDMACM;
}

/* On iWARP, init means only that the port's own interface has no IPv4 address. A VLAN's address
 * serves as well, and so does IPv6. */
static bool is_up(const mca_btl_ib_discovered_port_t *port)
{
    return IBV_PORT_ACTIVE == port->attr.state
           || (BTL_IB_IWARP == port->fabric && IBV_PORT_INIT == port->attr.state);
}

static void discover_port(mca_btl_ib_discovery_t *discovery, mca_btl_ib_discovered_port_t *port)
{
    int error = ibv_query_port(port->context, port->number, &port->attr);
    if (0 != error) {
        mca_btl_ib_pass_over(port, "ibv_query_port failed: %s", strerror(error));
        (void) mca_btl_ib_discovery_list_port(discovery, port);
        return;
    }
    port->fabric = fabric_of(port);
    port->method = method_for(port->fabric);
    port->speed = mca_btl_ib_link_speed(port);
    port->links = mca_btl_ib_link_count(port);
    if (!is_up(port)) {
        mca_btl_ib_pass_over(port, "its state is %s; %s", ibv_port_state_str(port->attr.state),
                             IBV_PORT_DOWN == port->attr.state
                                 ? "check the cable and that the link is up"
                                 : "check that a subnet manager is running");
    }
    if (BTL_IB_METHOD_RDMACM == port->method && !BTL_IB_HAVE_RDMACM) {
        mca_btl_ib_pass_over(port, "btl_ib_connect is rdmacm, and this build lacks librdmacm");
    }
    if (BTL_IB_IWARP == port->fabric && BTL_IB_METHOD_UD == port->method) {
        mca_btl_ib_pass_over(port, "iWARP connects only by rdma_cm, and %s",
                             BTL_IB_HAVE_RDMACM ? "btl_ib_connect is ud"
                                                : "this build lacks librdmacm");
    }
    if (port->limits.max_qp_rd_atom < 1 || port->limits.max_qp_init_rd_atom < 1) {
        mca_btl_ib_pass_over(port, "the device cannot do RDMA reads");
    }
    /* Also for a port passed over, since naming it in a list is no mistake. */
    mca_btl_ib_discover_addresses(discovery, port);
}

/* Returns the number of ports, or 0 after passing over the whole device. */
static int open_device(mca_btl_ib_discovery_t *discovery, mca_btl_ib_discovered_port_t *port)
{
    enum ibv_transport_type transport = port->verbs_device->transport_type;
    if (IBV_TRANSPORT_IB != transport && IBV_TRANSPORT_IWARP != transport) {
        mca_btl_ib_pass_over(port, "the device has no reliable connections");
        return 0;
    }
    port->context = discovery->contexts[port->adapter] = ibv_open_device(port->verbs_device);
    if (NULL == port->context) {
        bool denied = EACCES == errno || EPERM == errno || ENOENT == errno;
        mca_btl_ib_pass_over(port, "ibv_open_device failed: %s%s%s", strerror(errno),
                             denied ? "; check access to /dev/infiniband/" : "",
                             denied ? port->verbs_device->dev_name : "");
        return 0;
    }
    int error = ibv_query_device(port->context, &port->limits);
    if (0 != error) {
        mca_btl_ib_pass_over(port, "ibv_query_device failed: %s", strerror(error));
        return 0;
    }
    return port->limits.phys_port_cnt;
}

static void discover_device(mca_btl_ib_discovery_t *discovery, int adapter)
{
    mca_btl_ib_discovered_port_t common
        = {.verbs_device = discovery->devices[adapter], .adapter = adapter};
    const char *name = ibv_get_device_name(common.verbs_device);
    int count = open_device(discovery, &common);
    if (0 == count) {
        mca_btl_ib_pass_over(&common, "the device has no ports");
        (void) snprintf(common.name, sizeof(common.name), "%s", name);
        discovery->ports[discovery->port_count++] = common;
        (void) mca_btl_ib_discovery_list_port(discovery, &common);
    }
    for (int i = 1; i <= count && discovery->port_count < BTL_IB_MAX_DISCOVERED_PORTS; ++i) {
        mca_btl_ib_discovered_port_t *port = &discovery->ports[discovery->port_count++];
        *port = common;
        port->number = i;
        (void) snprintf(port->name, sizeof(port->name), "%s:%d", name, i);
        discover_port(discovery, port);
    }
}

static void make_fork_safe(void)
{
#if BTL_IB_HAVE_FORK_QUERY
    if (IBV_FORK_DISABLED != ibv_is_fork_initialized()) {
        return; /* the kernel copies pinned pages at fork, or someone has done this already */
    }
#endif
    /* Keeps registered pages out of a child, so that copy-on-write never takes them from us. */
    if (0 != ibv_fork_init()) {
        mca_btl_ib_say_once_per_host(
            "fork, system and popen may corrupt transfers in flight: this kernel does not protect "
            "pinned pages, and another library registered memory first. Set RDMAV_FORK_SAFE=1.");
    }
}

mca_btl_ib_discovery_t *mca_btl_ib_discover(void)
{
    mca_btl_ib_discovery_t *discovery = calloc(1, sizeof(*discovery));
    if (NULL == discovery) {
        return NULL;
    }
    int count = 0;
    discovery->devices = ibv_get_device_list(&count);
    if (NULL == discovery->devices || 0 == count) {
        return discovery;
    }
    make_fork_safe(); /* on some adapters that is impossible once one is open */
    if (0 != getifaddrs(&discovery->interfaces)) {
        discovery->interfaces = NULL;
    }
    for (int i = 0; i < count && discovery->port_count < BTL_IB_MAX_DISCOVERED_PORTS; ++i) {
        discover_device(discovery, i);
    }
    mca_btl_ib_discover_routes(discovery);
    return discovery;
}

void mca_btl_ib_discovery_rank(mca_btl_ib_discovery_t *discovery, unsigned local_rank,
                               mca_btl_ib_ranking_t *ranking)
{
    mca_btl_ib_candidate_t candidates[BTL_IB_MAX_DISCOVERED_PORTS];
    int usable[BTL_IB_MAX_DISCOVERED_PORTS];
    int count = 0;
    for (int i = 0; i < discovery->port_count; ++i) {
        if ('\0' == discovery->ports[i].passed_over[0]) {
            usable[count++] = i;
        }
    }
    *ranking = (mca_btl_ib_ranking_t){0};
    if (0 == count) {
        return;
    }
    for (int i = 0; i < count; ++i) {
        mca_btl_ib_discovered_port_t *port = &discovery->ports[usable[i]];
        /* The topology costs time to load, and one port leaves no choice. */
        port->distance = count > 1 ? mca_btl_ib_distance(port->verbs_device) : BTL_IB_NEAR;
        candidates[i]
            = (mca_btl_ib_candidate_t){port->addresses[0].wire, port->adapter, port->distance};
    }
    mca_btl_ib_rank_ports(candidates, count, mca_btl_ib_settings.max_rails, local_rank, ranking);
    for (int i = 0; i < ranking->count; ++i) {
        ranking->ports[i] = usable[ranking->ports[i]];
    }
    ranking->anchor = usable[ranking->anchor];
}

void mca_btl_ib_discovery_free(mca_btl_ib_discovery_t *discovery)
{
    for (int i = 0; i < BTL_IB_MAX_DISCOVERED_PORTS; ++i) {
        if (NULL != discovery->contexts[i]) {
            ibv_close_device(discovery->contexts[i]);
        }
    }
    if (NULL != discovery->interfaces) {
        freeifaddrs(discovery->interfaces);
    }
    if (NULL != discovery->devices) {
        ibv_free_device_list(discovery->devices);
    }
    free(discovery);
}
