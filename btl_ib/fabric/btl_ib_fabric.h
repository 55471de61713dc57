/* The devices, ports and addresses that this process has opened, and what they have carried. */
#ifndef MCA_BTL_IB_FABRIC_H
#define MCA_BTL_IB_FABRIC_H

#include "btl_ib/fabric/btl_ib_discovery.h"

#include <stdatomic.h>

/* Counted per port, under the core's lock. */
typedef struct {
    unsigned long long send_messages, send_bytes, receive_messages, receive_bytes;
    unsigned long long work_requests, completions, copied_bytes, datagrams, retransmissions;
    unsigned long long put_messages, put_bytes, get_messages, get_bytes, atomics;
} mca_btl_ib_traffic_t;

/* Counted per process, by any thread. */
typedef struct {
    atomic_ullong connections, closed_connections, recoveries, registrations, receive_shortages;
    atomic_ullong queue_pairs, pinned_bytes;
} mca_btl_ib_totals_t;

typedef struct mca_btl_ib_device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    int index;
    bool iwarp;
    atomic_bool relaxed_only;           /* known from the first registration on */
    uint32_t inline_ceiling;            /* the least inline size that the device has refused */
    struct mca_btl_ib_receives *shared; /* made with the first connection that can use it */
    atomic_int regions, queue_pairs;    /* that this process holds */
} mca_btl_ib_device_t;

typedef struct {
    mca_btl_ib_traffic_t traffic;
    mca_btl_ib_device_t *device;
    int number;
    char name[BTL_IB_NAME_SIZE + 8];
    bool down; /* by the last port event */
} mca_btl_ib_port_t;

typedef struct {
    mca_btl_ib_device_t devices[BTL_IB_MAX_PORTS];
    mca_btl_ib_port_t ports[BTL_IB_MAX_PORTS];
    mca_btl_ib_local_address_t addresses[BTL_IB_MAX_ADDRESSES];
    int device_count, port_count, address_count;
    int anchor;            /* the device that all ranks of this host open */
    bool several_adapters; /* ranks of this host may be reached through more than one */
    mca_btl_ib_totals_t totals;
} mca_btl_ib_fabric_t;

extern mca_btl_ib_fabric_t mca_btl_ib_fabric;

/* Opens the ranked ports, taking their contexts from the discovery. On failure the port at fault is
 * passed over, the discovery is left as it was, and false is returned. */
bool mca_btl_ib_fabric_open(mca_btl_ib_discovery_t *discovery, const mca_btl_ib_ranking_t *ranking);
/* Returns the contexts to `discovery`, or closes them if that is NULL. */
void mca_btl_ib_fabric_close(mca_btl_ib_discovery_t *discovery);

/* Follows addresses that have moved within the GID table. */
void mca_btl_ib_fabric_refresh_gids(const mca_btl_ib_port_t *port);

static inline mca_btl_ib_port_t *mca_btl_ib_port_of(const mca_btl_ib_local_address_t *address)
{
    return &mca_btl_ib_fabric.ports[address->wire.port];
}

static inline bool mca_btl_ib_has_atomics(const mca_btl_ib_device_t *device)
{
    return IBV_ATOMIC_NONE != device->limits.atomic_cap;
}

#endif
