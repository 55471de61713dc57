/* Every RDMA port of this host, and whether the settings let the component use it. */
#ifndef MCA_BTL_IB_DISCOVERY_H
#define MCA_BTL_IB_DISCOVERY_H

#include "btl_ib/fabric/btl_ib_ranking.h"

#include <ifaddrs.h>
#include <infiniband/verbs.h>

/* An address of ours: what peers see, and what only this process needs. */
typedef struct {
    mca_btl_ib_address_t wire;
    int gid_index, pkey_index;
    unsigned ifindex; /* 0 when routed by LID */
    const char *lost; /* why peers can no longer reach it as it was published, or NULL */
} mca_btl_ib_local_address_t;

typedef struct {
    struct ibv_device *verbs_device;
    struct ibv_context *context; /* shared by the ports of a device; NULL if it did not open */
    struct ibv_device_attr limits;
    struct ibv_port_attr attr;
    int adapter, number;
    char name[BTL_IB_NAME_SIZE + 8]; /* device:port */
    int fabric, method, distance;
    uint32_t speed; /* Mbit/s */
    int links;      /* more than one in a bond that uses them side by side */
    mca_btl_ib_local_address_t addresses[BTL_IB_MAX_PORT_ADDRESSES];
    int address_count;
    char passed_over[256]; /* why the port is unusable; empty if it is usable */
} mca_btl_ib_discovered_port_t;

typedef struct {
    struct ibv_device **devices;
    struct ibv_context
        *contexts[BTL_IB_MAX_DISCOVERED_PORTS]; /* by adapter; clear one to keep it */
    struct ifaddrs *interfaces;
    mca_btl_ib_discovered_port_t ports[BTL_IB_MAX_DISCOVERED_PORTS];
    int port_count;
    uint32_t patterns_matched; /* a bit per entry of if_include or if_exclude */
    mca_btl_ib_text_t choices; /* the names that such an entry could have given */
} mca_btl_ib_discovery_t;

/* NULL only when out of memory. */
mca_btl_ib_discovery_t *mca_btl_ib_discover(void);
void mca_btl_ib_discovery_free(mca_btl_ib_discovery_t *discovery);

/* Ranks the usable ports; the result holds indices into `ports`, none if no port is usable. */
void mca_btl_ib_discovery_rank(mca_btl_ib_discovery_t *discovery, unsigned local_rank,
                               mca_btl_ib_ranking_t *ranking);

/* btl_ib_discovery_port.c */
void mca_btl_ib_pass_over(mca_btl_ib_discovered_port_t *port, const char *format, ...)
    BTL_IB_PRINTF(2);

/* Notes the port among the choices. Returns whether the list in force names it or its device. */
bool mca_btl_ib_discovery_list_port(mca_btl_ib_discovery_t *discovery,
                                    const mca_btl_ib_discovered_port_t *port);

/* btl_ib_discovery_addresses.c: fills in the port's addresses, or passes it over. */
void mca_btl_ib_discover_addresses(mca_btl_ib_discovery_t *discovery,
                                   mca_btl_ib_discovered_port_t *port);

/* btl_ib_discovery_routes.c: flags the addresses of all ports that are BTL_IB_ADDRESS_UNROUTED. */
void mca_btl_ib_discover_routes(mca_btl_ib_discovery_t *discovery);

/* btl_ib_discovery_speed.c */
uint32_t mca_btl_ib_link_speed(const mca_btl_ib_discovered_port_t *port);
int mca_btl_ib_link_count(const mca_btl_ib_discovered_port_t *port);

/* btl_ib_locality.c */
enum {
    BTL_IB_NEAR,
    BTL_IB_SAME_PACKAGE,
    BTL_IB_FAR
};
int mca_btl_ib_distance(struct ibv_device *device);

#endif
