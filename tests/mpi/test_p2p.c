/* Contiguous messages: every size near a change of protocol, every send mode, and matching. */
#include "harness/counters.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <stdlib.h>

/* More than the headers of ob1 and ib together, which move a boundary below its round number. */
#define HEADERS 136
#define BURST   64

static const size_t protocol_sizes[] = {0, 1, 200, 4000, 9000, 70000, 300 * KIB};

/* Alone, a message takes the direct path; in a burst it is queued, packed and unexpected. */
static void shift_sizes(size_t first, size_t last)
{
    int next = job_layout.next, previous = job_layout.previous;
    for (size_t size = first; size <= last; size++) {
        exchange_checked(next, previous, 0, size, (int) size);
    }
    for (size_t base = first; base <= last; base += BURST) {
        message_t sends[BURST];
        int count = 0;
        for (size_t size = base; size <= last && count < BURST; size++) {
            sends[count++] = message_send(previous, 1, size, -(int) size);
        }
        for (size_t size = base; size < base + (size_t) count; size++) {
            receive_checked(next, 1, size, -(int) size);
        }
        messages_finish(sends, count);
    }
}

static void shift_around(size_t size, size_t below, size_t above)
{
    shift_sizes(size > below ? size - below : 0, size + above);
}

static void small_sizes(void)
{
    shift_sizes(0, 600);
}

static void sizes_at_send_limits(void)
{
    size_t eager = size_parameter("eager_limit"), fragment = size_parameter("max_send_size");
    shift_around(eager, HEADERS, 8);
    if (fragment != eager) {
        shift_around(fragment, HEADERS, 8);
    }
    for (size_t size = KIB; size <= 32 * KIB; size *= 2) {
        shift_around(size, (size_t) scaled(HEADERS, 1), 1);
    }
}

static void sizes_at_rdma_limits(void)
{
    for (size_t size = 64 * KIB; size <= (size_t) scaled(8, 1) * MIB; size *= 2) {
        shift_around(size, 1, 1);
    }
    shift_around(768 * KIB + 4097, 0, 0);
    shift_around((size_t) scaled(17, 2) * MIB + 12345, 0, 0);
}

typedef int blocking_send_t(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send_t(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

typedef struct {
    blocking_send_t *blocking;
    request_send_t *immediate;
    request_send_t *persistent;
} send_mode_t;

/* The barrier follows the receive, as ready mode needs. */
static message_t prepare_send(unsigned char *data, size_t size, int id)
{
    message_t incoming = message_receive(job_layout.previous, 0, size, id);
    payload_fill(data, size, job.rank, id);
    MPI_Barrier(job.comm);
    return incoming;
}

static void shift_in_mode(const send_mode_t *mode, size_t size, int id)
{
    unsigned char *data = buffer_new(size, id);
    MPI_Request request;

    message_t incoming = prepare_send(data, size, id++);
    mode->blocking(data, (int) size, MPI_BYTE, job_layout.next, 0, job.comm);
    message_finish(&incoming);

    incoming = prepare_send(data, size, id++);
    mode->immediate(data, (int) size, MPI_BYTE, job_layout.next, 0, job.comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    message_finish(&incoming);

    mode->persistent(data, (int) size, MPI_BYTE, job_layout.next, 0, job.comm, &request);
    /* Over any BTL, Open MPI 4.1 sends stale data when a long buffered send is restarted. */
    int starts = MPI_Bsend_init == mode->persistent && size > 4000 ? 1 : 2;
    for (int start = 0; start < starts; start++) {
        incoming = prepare_send(data, size, id++);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        message_finish(&incoming);
    }
    MPI_Request_free(&request);
    buffer_free(data, size);
}

static void send_modes(void)
{
    const send_mode_t modes[] = {
        {MPI_Send, MPI_Isend, MPI_Send_init},
        {MPI_Ssend, MPI_Issend, MPI_Ssend_init},
        {MPI_Bsend, MPI_Ibsend, MPI_Bsend_init},
        {MPI_Rsend, MPI_Irsend, MPI_Rsend_init},
    };
    int room = 4 * MIB;
    void *attached = allocate((size_t) room, 1);
    MPI_Buffer_attach(attached, room);
    for (int mode = 0; mode < LENGTH(modes); mode++) {
        for (int i = 0; i < LENGTH(protocol_sizes); i++) {
            shift_in_mode(&modes[mode], protocol_sizes[i], 100 * mode + 4 * i);
        }
    }
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

static void sendrecv_replace(void)
{
    for (int id = 0; id < LENGTH(protocol_sizes); id++) {
        size_t size = protocol_sizes[id];
        unsigned char *data = buffer_new(size, id);
        MPI_Status status;
        payload_fill(data, size, job.rank, id);
        MPI_Sendrecv_replace(data, (int) size, MPI_BYTE, job_layout.next, 0, job_layout.previous, 0,
                             job.comm, &status);
        check_received(data, size, job_layout.previous, id, &status);
        buffer_free(data, size);
    }
}

static void receive_any(unsigned char *data, size_t room, bool probe, MPI_Status *status)
{
    if (probe) {
        MPI_Message matched;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &matched, status);
        MPI_Mrecv(data, (int) room, MPI_BYTE, &matched, status);
    } else {
        MPI_Recv(data, (int) room, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, status);
    }
}

/* Whatever order the senders arrive in, each one's messages must keep theirs. */
static void wildcards(void)
{
    const size_t limit = 32 * KIB;
    int each = 4 + scaled(1000, 100) / job.size, total = each * (job.size - 1);
    message_t *sends = allocate((size_t) total, sizeof(*sends));
    int *next_id = allocate((size_t) job.size, sizeof(*next_id));
    unsigned char *data = buffer_new(limit, 0);

    for (int i = 0; i < total; i++) {
        int id = i / (job.size - 1), peer = (job.rank + 1 + i % (job.size - 1)) % job.size;
        sends[i] = message_send(peer, id, random_size(job.rank, id, limit), id);
    }
    for (int i = 0; i < total; i++) {
        MPI_Status status;
        receive_any(data, limit, 0 == i % 3, &status);
        int sender = status.MPI_SOURCE, id = next_id[sender]++;
        EXPECT(id == status.MPI_TAG, "message %d from rank %d came in place of message %d",
               status.MPI_TAG, sender, id);
        check_received(data, random_size(sender, id, limit), sender, id, &status);
    }
    messages_finish(sends, total);
    buffer_free(data, limit);
    free(next_id);
    free(sends);
}

static void receives_in_reverse(void)
{
    message_t sends[4 * LENGTH(protocol_sizes)];
    for (int id = 0; id < LENGTH(sends); id++) {
        sends[id] = message_send(job_layout.next, id, protocol_sizes[id / 4], id);
    }
    for (int id = LENGTH(sends) - 1; id >= 0; id--) {
        receive_checked(job_layout.previous, id, protocol_sizes[id / 4], id);
    }
    messages_finish(sends, LENGTH(sends));
}

const test_t p2p_tests[] = {
    {"p2p.small_sizes", small_sizes, 0},          {"p2p.send_limits", sizes_at_send_limits, 0},
    {"p2p.rdma_limits", sizes_at_rdma_limits, 0}, {"p2p.send_modes", send_modes, 0},
    {"p2p.replace", sendrecv_replace, 0},         {"p2p.wildcards", wildcards, 0},
    {"p2p.reverse", receives_in_reverse, 0},      {0},
};
