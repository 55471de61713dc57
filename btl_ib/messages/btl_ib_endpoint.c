#include "btl_ib/messages/btl_ib_endpoint.h"

#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/messages/btl_ib_flow.h"

#include <sys/param.h>

mca_btl_ib_endpoint_t *mca_btl_ib_timed_endpoints;
static mca_btl_ib_connected_t unconnected;

mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_of(mca_btl_ib_peer_t *peer)
{
    if (NULL != peer->endpoint) {
        return peer->endpoint;
    }
    mca_btl_ib_endpoint_t *endpoint = calloc(1, sizeof(*endpoint));
    if (NULL == endpoint) {
        mca_btl_ib_fault_of_malloc();
        return NULL;
    }
    endpoint->peer = peer;
    endpoint->connected = &unconnected;
    endpoint->ud.window = BTL_IB_FIRST_UD_WINDOW;
    /* ACK every packet of another job, so that it knows that nothing was lost if we exit first. */
    endpoint->sequence.ack_every
        = OPAL_PROC_MY_NAME.jobid == peer->name.jobid ? BTL_IB_SEND_WINDOW / 2 : 1;
    endpoint->sender.retained.tail = &endpoint->sender.retained.head;
    endpoint->backlog.waiting.tail = &endpoint->backlog.waiting.head;
    return peer->endpoint = endpoint;
}

bool mca_btl_ib_endpoint_expand(mca_btl_ib_endpoint_t *endpoint)
{
    if (&unconnected == endpoint->connected) {
        mca_btl_ib_connected_t *own = calloc(1, sizeof(*own));
        if (NULL == own) {
            mca_btl_ib_fault_of_malloc();
            return false;
        }
        endpoint->connected = own;
    }
    return true;
}

void mca_btl_ib_endpoint_shrink(mca_btl_ib_endpoint_t *endpoint)
{
    if (&unconnected != endpoint->connected) {
        free(endpoint->connected->remote_ring.slots);
        free(endpoint->connected);
        endpoint->connected = &unconnected;
    }
}

void mca_btl_ib_endpoints_close(void)
{
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        free(peer->endpoint);
    }
    mca_btl_ib_timed_endpoints = NULL;
}

opal_process_name_t mca_btl_ib_endpoint_name(const mca_btl_ib_endpoint_t *endpoint)
{
    return endpoint->peer->name;
}

size_t mca_btl_ib_max_message(const mca_btl_ib_endpoint_t *endpoint)
{
    return MIN(endpoint->peer->buffer_size, mca_btl_ib_settings.buffer_size)
           - sizeof(mca_btl_ib_header_t);
}

void mca_btl_ib_reject(mca_btl_ib_endpoint_t *endpoint, const char *what)
{
    mca_btl_ib_fault_of_packet(endpoint->peer, what);
}
