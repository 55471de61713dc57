#include "btl_ib/connect/btl_ib_async.h"

#include "btl_ib/connect/btl_ib_cabling.h"
#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/queues/btl_ib_ud_qp.h"

/* Port 0 stands for any. */
static mca_btl_ib_port_t *find_port(const mca_btl_ib_device_t *device, int number)
{
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        mca_btl_ib_port_t *port = &mca_btl_ib_fabric.ports[i];
        if (device == port->device && (0 == number || number == port->number)) {
            return port;
        }
    }
    return NULL;
}

/* Here and below, a set of our addresses has a bit for each. */
static uint32_t addresses_of(const mca_btl_ib_port_t *port)
{
    uint32_t addresses = 0;
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        addresses |= (uint32_t) (port == mca_btl_ib_port_of(&mca_btl_ib_fabric.addresses[i])) << i;
    }
    return addresses;
}

/* The queue pairs at both ends would find out by themselves, but only after all their retries,
 * which on iWARP can take many minutes. */
static void leave_paths(uint32_t addresses, const char *why)
{
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        for (int i = 0; i < peer->host->pairing.path_count; ++i) {
            if (addresses >> peer->host->pairing.paths[i].local & 1) {
                mca_btl_ib_abandon_path(peer, i, (mca_btl_ib_cause_t){why, 0});
            }
        }
        if (peer->host->pairing.path_count > 1) {
            mca_btl_ib_notify(peer);
        }
    }
}

/* Even those that have no other path. A failed adapter may never complete their requests. */
static void drop_connections(uint32_t addresses, const char *why)
{
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        for (int i = 0; i < BTL_IB_ALL_LANES; ++i) {
            mca_btl_ib_connection_t *connection = mca_btl_ib_connection_on(peer, i);
            if (NULL != connection && (addresses >> connection->path.local & 1)) {
                connection->lost_unnoticed = NULL == connection->qp.address->lost;
                mca_btl_ib_on_error(connection, (mca_btl_ib_cause_t){why, 0});
            }
        }
    }
}

void mca_btl_ib_change_address(mca_btl_ib_local_address_t *address, const char *why, bool is_lost)
{
    uint32_t bit = 1U << (address - mca_btl_ib_fabric.addresses);
    mca_btl_ib_explain("%s: %s", mca_btl_ib_port_of(address)->name, why);
    address->lost = is_lost ? why : NULL;
    if (is_lost) {
        leave_paths(bit, why);
    } else {
        mca_btl_ib_hasten_checks();
    }
    drop_connections(bit, why);
}

/* Memory needs a key for some device, even if peers reach it by messages. */
static bool has_successor(const mca_btl_ib_device_t *failed)
{
    mca_btl_ib_cause_t ignored;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        if (failed != device && !device->has_failed && 0 == mca_btl_ib_activate(device, &ignored)
            && mca_btl_ib_has_keys(device)) {
            return true;
        }
    }
    return false;
}

void mca_btl_ib_lose_device(mca_btl_ib_device_t *device, const char *why)
{
    const mca_btl_ib_port_t *port = find_port(device, 0);
    if (device->has_failed) {
        return;
    }
    if (!has_successor(device)) {
        mca_btl_ib_fault(NULL, port, "lost its adapter", (mca_btl_ib_cause_t){why, 0},
                         BTL_IB_CURE_ADAPTER);
        return;
    }
    mca_btl_ib_say_once_per_host("the adapter of port %s has failed (%s), and the job goes on with "
                                 "the others; see dmesg",
                                 port->name, why);
    device->stands_by = true;
    device->has_failed = true;
    mca_btl_ib_cqs_retire(device);
    const char *lost = "the adapter has failed";
    uint32_t addresses = 0;
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        if (device == mca_btl_ib_port_of(&mca_btl_ib_fabric.addresses[i])->device) {
            mca_btl_ib_fabric.addresses[i].lost = lost;
            mca_btl_ib_ud_qps_stop(i);
            addresses |= 1U << i;
        }
    }
    leave_paths(addresses, lost);
    drop_connections(addresses, lost);
}

/* Peers keep the LID and the partition that we have published. A queue pair keeps an index into the
 * partition table, which may now mean another partition. */
static void refresh_lid(int index)
{
    mca_btl_ib_local_address_t *address = &mca_btl_ib_fabric.addresses[index];
    int pkey_index = address->pkey_index;
    const char *lost = mca_btl_ib_fabric_refresh_lid(address);
    if (NULL != lost && NULL == address->lost) {
        mca_btl_ib_change_address(address, lost, true);
    } else if (NULL == lost && (NULL != address->lost || pkey_index != address->pkey_index)) {
        mca_btl_ib_change_address(address, "the subnet manager has changed the port", false);
        mca_btl_ib_listener_t *listener = &mca_btl_ib_listeners.at[index];
        listener->method->restart(listener);
        mca_btl_ib_ud_qps_restart(index);
    }
}

static void on_port_event(mca_btl_ib_port_t *port, enum ibv_event_type type)
{
    uint32_t addresses = addresses_of(port);
    mca_btl_ib_explain("%s: %s", port->name, ibv_event_type_str(type));
    if (IBV_EVENT_GID_CHANGE == type) {
        mca_btl_ib_fabric_refresh_gids(port);
        return;
    }
    if (IBV_EVENT_PORT_ERR == type) {
        port->down = true;
        leave_paths(addresses, "the port went down");
        return;
    }
    if (IBV_EVENT_PORT_ACTIVE == type) {
        port->down = false;
        mca_btl_ib_hasten_checks();
    }
    for (int i = 0; i < mca_btl_ib_fabric.address_count && !port->device->has_failed; ++i) {
        const mca_btl_ib_address_t *address = &mca_btl_ib_fabric.addresses[i].wire;
        if ((addresses >> i & 1) && mca_btl_ib_routed_by_lid(address)) {
            refresh_lid(i);
        }
    }
}

static void handle_event(mca_btl_ib_device_t *device, struct ibv_async_event *event)
{
    enum ibv_event_type type = event->event_type;
    bool of_qp = IBV_EVENT_QP_FATAL == type || IBV_EVENT_QP_REQ_ERR == type
                 || IBV_EVENT_QP_ACCESS_ERR == type;
    mca_btl_ib_connection_t *connection = of_qp ? event->element.qp->qp_context : NULL;
    /* First, since destroying a queue pair waits for this. */
    ibv_ack_async_event(event);

    if (NULL != connection) {
        mca_btl_ib_on_error(connection, (mca_btl_ib_cause_t){ibv_event_type_str(type), 0});
    } else if (IBV_EVENT_DEVICE_FATAL == type || IBV_EVENT_CQ_ERR == type
               || IBV_EVENT_SRQ_ERR == type) {
        mca_btl_ib_lose_device(device, ibv_event_type_str(type));
    } else if (IBV_EVENT_SRQ_LIMIT_REACHED == type && NULL != device->shared) {
        device->shared->limit_reached = true;
    } else if (IBV_EVENT_PORT_ERR == type || IBV_EVENT_PORT_ACTIVE == type
               || IBV_EVENT_GID_CHANGE == type || IBV_EVENT_LID_CHANGE == type
               || IBV_EVENT_PKEY_CHANGE == type) {
        mca_btl_ib_port_t *port = find_port(device, event->element.port_num);
        if (NULL != port) {
            on_port_event(port, type);
        }
    }
}

void mca_btl_ib_take_async_events(mca_btl_ib_device_t *device)
{
    struct ibv_async_event event;
    while (!device->has_failed && 0 == ibv_get_async_event(device->context, &event)) {
        handle_event(device, &event);
    }
}
