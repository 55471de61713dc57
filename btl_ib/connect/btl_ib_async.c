#include "btl_ib/connect/btl_ib_async.h"

#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_listener.h"
#include "btl_ib/connect/btl_ib_paths.h"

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

/* The queue pairs at both ends would find out by themselves, but only after all their retries,
 * which on iWARP can take many minutes. */
static void leave_port(const mca_btl_ib_port_t *port)
{
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        for (int i = 0; i < peer->host->pairing.path_count; ++i) {
            if (port
                == mca_btl_ib_port_of(
                    &mca_btl_ib_fabric.addresses[peer->host->pairing.paths[i].local])) {
                mca_btl_ib_abandon_path(peer, i, (mca_btl_ib_cause_t){"the port went down", 0});
            }
        }
        if (peer->host->pairing.path_count > 1) {
            mca_btl_ib_notify(peer);
        }
    }
}

static void on_port_event(mca_btl_ib_port_t *port, enum ibv_event_type type)
{
    mca_btl_ib_explain("%s: %s", port->name, ibv_event_type_str(type));
    if (IBV_EVENT_GID_CHANGE == type) {
        mca_btl_ib_fabric_refresh_gids(port);
        return;
    }
    port->down = IBV_EVENT_PORT_ERR == type;
    if (port->down) {
        leave_port(port);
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
        mca_btl_ib_fault(NULL, find_port(device, 0), "lost its adapter",
                         (mca_btl_ib_cause_t){ibv_event_type_str(type), 0}, BTL_IB_CURE_ADAPTER);
    } else if (IBV_EVENT_SRQ_LIMIT_REACHED == type && NULL != device->shared) {
        device->shared->limit_reached = true;
    } else if (IBV_EVENT_PORT_ERR == type || IBV_EVENT_PORT_ACTIVE == type
               || IBV_EVENT_GID_CHANGE == type) {
        mca_btl_ib_port_t *port = find_port(device, event->element.port_num);
        if (NULL != port) {
            on_port_event(port, type);
        }
    }
}

void mca_btl_ib_take_async_events(mca_btl_ib_device_t *device)
{
    struct ibv_async_event event;
    while (0 == ibv_get_async_event(device->context, &event)) {
        handle_event(device, &event);
    }
}
