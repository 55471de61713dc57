/* Packets that outlive their request: late ones, and iWARP's, which complete on leaving. */
#include "model.h"

#define LENT_FROM 4096

struct flight {
    TAILQ_ENTRY(flight) link;
    uint64_t arrives;
    bool in_stream; /* part of an iWARP connection, which ends if it is lost */
    struct route route;
    struct packet packet;
    struct request lender; /* has a checksum if its buffer must last until the arrival */
    char payload[];
};

static TAILQ_HEAD(, flight) flights = TAILQ_HEAD_INITIALIZER(flights);

static struct flight *launch(const struct route *route, const struct packet *packet, uint64_t delay)
{
    struct flight *flight = allocate(sizeof(*flight) + packet->length);
    flight->arrives = now() + delay;
    flight->route = *route;
    flight->packet = *packet;
    packet_gather(packet, flight->payload);
    flight->packet.sges[0] = (struct ibv_sge){(uintptr_t) flight->payload, packet->length, 0};
    flight->packet.sge_count = 1;
    TAILQ_INSERT_TAIL(&flights, flight, link);
    adapter_schedule(flight->arrives);
    return flight;
}

void wire_send(const struct route *route, const struct packet *packet, uint64_t delay)
{
    launch(route, packet, delay);
}

/* Soft-iWARP hands TCP an unsignalled payload of a page or more by reference. */
void wire_stream(const struct qp *qp, const struct request *request, uint64_t delay)
{
    struct flight *flight = launch(&qp->route, &request->packet, delay);
    flight->in_stream = true;
    if (!request->signalled && request->packet.length >= LENT_FROM) {
        flight->lender = *request;
    }
}

static bool land(struct flight *flight, bool arrives)
{
    TAILQ_REMOVE(&flights, flight, link);
    if (arrives && 0 != flight->lender.checksum) {
        request_check_buffers(qp_find(flight->route.source_qpn), &flight->lender);
    }
    arrives = arrives && IBV_WC_SUCCESS == deliver(&flight->route, &flight->packet);
    free(flight);
    return arrives;
}

/* Delivers or drops all that an iWARP QP has under way. Returns whether all of it arrived. */
bool wire_end_stream(uint32_t qpn, bool deliver_first)
{
    for (struct flight *flight = TAILQ_FIRST(&flights), *next; NULL != flight; flight = next) {
        next = TAILQ_NEXT(flight, link);
        if (flight->in_stream && qpn == flight->route.source_qpn) {
            deliver_first = land(flight, deliver_first);
        }
    }
    return deliver_first;
}

void wire_run(uint64_t time)
{
    for (struct flight *flight = TAILQ_FIRST(&flights), *next; NULL != flight; flight = next) {
        next = TAILQ_NEXT(flight, link);
        if (flight->arrives > time) {
            model.next_due = MIN(model.next_due, flight->arrives);
            continue;
        }
        struct qp *qp = flight->in_stream ? qp_find(flight->route.source_qpn) : NULL;
        if (!land(flight, true) && NULL != qp) {
            if (IBV_QPS_ERR != qp->responder->state) {
                async_event(qp->ibv.context, IBV_EVENT_QP_FATAL, qp);
            }
            qp_fail(qp);
            next = TAILQ_FIRST(&flights); /* failing drops the rest of the stream */
        }
    }
}
