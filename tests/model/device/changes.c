/* What befalls a port beside an outage: a failed adapter, a new LID or partition table, and a bond
 * that fails over. One process makes the change, and each of its host reports it to its program. */
#include <sys/eventfd.h>

#include "cm.h"

static void move_ipoib(struct port *from, const char *device)
{
    for (unsigned i = 0; i < model.device_count; i++) {
        struct adapter *adapter = model.devices[i].adapter;
        if (0 == strcmp(device, adapter->name)) {
            adapter->ports[0].ipoib = from->ipoib;
            from->ipoib.valid = false;
        }
    }
}

void port_change(struct adapter *adapter, struct port *port, enum change change, const char *value)
{
    if (CHANGE_FATAL == change) {
        adapter->failed = true;
        port->down_until = NEVER;
    } else if (CHANGE_LID == change) {
        port->lid += 0x4000;
    } else if (CHANGE_PKEYS == change && NULL != value) {
        char *list = strdup(value);
        uint32_t length = port->pkey_count;
        memset(port->pkeys, 0, sizeof(port->pkeys));
        parse_pkeys(port, list);
        port->pkey_count = MAX(port->pkey_count, length);
        free(list);
    } else if (CHANGE_BOND == change && NULL != value) {
        move_ipoib(port, value);
    }
    port->has_changed = true;
    port->changes[change]++;
    host_wake();
}

/* The worst that the kernel allows: nothing that was made before works any longer. */
static void fail_over(const struct port *port)
{
    FOR_EACH(struct qp, qp, OBJECT_QP)
    {
        if (IBV_QPT_RC == qp->ibv.qp_type && port == route_port(&qp->responder->back)
            && IBV_QPS_RTS == qp->responder->state) {
            qp->route.stale = qp->responder->back.stale = true;
        }
    }
    FOR_EACH(struct cm_id, id, OBJECT_CM_ID)
    {
        if (port == id->port && NULL != id->listener) {
            id->listener->port = 0;
        }
        if (port == id->port && NULL == id->unseen_child_of) {
            cm_raise(id, RDMA_CM_EVENT_ADDR_CHANGE, 0, NULL);
        }
    }
}

void port_report_changes(struct device *device, const struct port *port)
{
    static const enum ibv_event_type events[] = {[CHANGE_FATAL] = IBV_EVENT_DEVICE_FATAL,
                                                 [CHANGE_LID] = IBV_EVENT_LID_CHANGE,
                                                 [CHANGE_PKEYS] = IBV_EVENT_PKEY_CHANGE};
    for (enum change change = 0; change < CHANGES; change++) {
        uint32_t *seen = &device->changes_seen[port->number - 1][change];
        if (*seen == port->changes[change]) {
            continue;
        }
        *seen = port->changes[change];
        if (CHANGE_BOND == change) {
            fail_over(port);
        } else if (CHANGE_FATAL != change || 1 == port->number) {
            port_announce(device, port, events[change]);
        }
    }
}

/* Once the kernel has taken a device away, its descriptor never falls quiet. */
void failed_context_read(struct context *context)
{
    LOCKED;
    eventfd_write(context->events.fd, 1);
    if (++context->vain_reads > 1000) {
        broken_rule("failed-device", "the program spins on the events of a failed device");
    }
}
