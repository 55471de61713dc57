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

enum {
    BTL_IB_KEYLESS = UINT8_MAX
};

typedef struct mca_btl_ib_device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    int index;
    bool iwarp;
    /* It has no connections, and so nothing is registered with it but its own datagrams' buffers.
     */
    atomic_bool stands_by;
    bool has_failed;
    uint8_t key;                        /* the place of its key in a region's, or BTL_IB_KEYLESS */
    atomic_bool relaxed_only;           /* known from the first registration on */
    uint32_t inline_ceiling;            /* the least inline size that the device has refused */
    struct mca_btl_ib_receives *shared; /* made with the first connection that can use it */
    atomic_int regions, queue_pairs;    /* that this process holds */
} mca_btl_ib_device_t;

typedef struct {
    mca_btl_ib_traffic_t traffic;
    mca_btl_ib_device_t *device;
    int number, links;
    char name[BTL_IB_NAME_SIZE + 8];
    bool down;      /* by the last port event */
    bool stands_by; /* it was opened with small queues */
} mca_btl_ib_port_t;

typedef struct {
    mca_btl_ib_device_t devices[BTL_IB_MAX_PORTS];
    mca_btl_ib_port_t ports[BTL_IB_MAX_PORTS];
    mca_btl_ib_local_address_t addresses[BTL_IB_MAX_ADDRESSES];
    int device_count, port_count, address_count;
    int key_count;         /* the places that devices have been given */
    int anchor;            /* the device that all ranks of this host make ready */
    bool several_adapters; /* ranks of this host may have their rails on more than one */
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

/* Compares an address that is routed by LID with its port, and follows its partition within the
 * table. Returns NULL, or why the address is lost. */
const char *mca_btl_ib_fabric_refresh_lid(mca_btl_ib_local_address_t *address);

static inline mca_btl_ib_port_t *mca_btl_ib_port_of(const mca_btl_ib_local_address_t *address)
{
    return &mca_btl_ib_fabric.ports[address->wire.port];
}

static inline bool mca_btl_ib_is_up(const mca_btl_ib_local_address_t *address)
{
    return NULL == address->lost && !mca_btl_ib_port_of(address)->down;
}

/* Whether the program's memory is registered with it. */
static inline bool mca_btl_ib_has_keys(const mca_btl_ib_device_t *device)
{
    return !device->stands_by && BTL_IB_KEYLESS != device->key;
}

/* The number of devices that do not stand by. */
static inline int mca_btl_ib_active_devices(void)
{
    int count = 0;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        count += !mca_btl_ib_fabric.devices[i].stands_by;
    }
    return count;
}

static inline bool mca_btl_ib_has_atomics(const mca_btl_ib_device_t *device)
{
    return IBV_ATOMIC_NONE != device->limits.atomic_cap;
}

#endif
