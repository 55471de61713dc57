/* The stand-in for librdmacm: cm_id.c has channels, events and addresses; cm_connect.c the rest. */
#ifndef IBMODEL_CM_H
#define IBMODEL_CM_H

#include "model.h"

enum cm_state {
    CM_IDLE,
    CM_BOUND,
    CM_LISTENING,
    CM_ADDRESS_RESOLVED,
    CM_ROUTE_RESOLVED,
    CM_CONNECTING, /* the request is out */
    CM_RESPONDED,  /* the reply is in, and rdma_establish is due */
    CM_REQUESTED,  /* a request is in, and rdma_accept or rdma_reject is due */
    CM_ACCEPTED,
    CM_CONNECTED,
    CM_DISCONNECTED,
    CM_FAILED
};

struct cm_id {
    struct rdma_cm_id rdma;
    enum cm_state state;
    const struct port *port, *peer_port;
    const struct address *source;
    struct ibv_ah_attr ah;
    struct ibv_sa_path_rec path;
    struct cm_message own, peer; /* what each side has told the other */
    struct listener *listener;
    struct cm_id *unseen_child_of; /* the listener, until the program takes the request */
    bool accepting;
    uint64_t deadline; /* 0, or when `timeout_event` ends the wait */
    enum rdma_cm_event_type timeout_event;
};

static inline int cm_result(int error)
{
    if (0 != error) {
        errno = error;
    }
    return 0 == error ? 0 : -1;
}

union ibv_gid cm_gid(const void *address);
int cm_attach(struct cm_id *id, const union ibv_gid *address);
void cm_find_peer(struct cm_id *id, const union ibv_gid *ip);
void cm_init_id(struct cm_id *id, struct rdma_event_channel *channel, void *context);
void cm_raise(struct cm_id *id, enum rdma_cm_event_type type, int status,
              const struct cm_message *message);
void cm_raise_request(struct cm_id *id, struct cm_id *listener);
void cm_time_out(struct cm_id *id, enum rdma_cm_event_type type, uint64_t milliseconds);
bool cm_fault(const struct cm_id *id, const char *step);
void cm_abandon(struct cm_id *id);

#endif
