#include "message.h"
#include "payload.h"

#include <stdlib.h>

/* Receives offer more room than the message needs, so a wrong length shows. */
#define SPARE 16

message_t message_send(int to, int tag, size_t size, int id)
{
    message_t message = {.data = buffer_new(size + SPARE, id), .size = size, .peer = to, .id = id};
    payload_fill(message.data, size, job.rank, id);
    MPI_Isend(message.data, (int) size, MPI_BYTE, to, tag, job.comm, &message.request);
    return message;
}

message_t message_receive(int from, int tag, size_t size, int id)
{
    message_t message = {.size = size, .peer = from, .id = id, .incoming = true};
    message.data = buffer_new(size + SPARE, id / 3);
    MPI_Irecv(message.data, (int) size + SPARE, MPI_BYTE, from, tag, job.comm, &message.request);
    return message;
}

void check_received(const void *data, size_t size, int sender, int id, const MPI_Status *status)
{
    if (MPI_PROC_NULL == sender) {
        return;
    }
    int length;
    MPI_Get_count(status, MPI_BYTE, &length);
    EXPECT((size_t) length == size, "message %d from rank %d has %d bytes, not %zu", id, sender,
           length, size);
    payload_check(data, size, sender, id);
    verdict_count(sender, size);
}

void message_finish(message_t *message)
{
    MPI_Status status;
    MPI_Wait(&message->request, &status);
    if (message->incoming) {
        check_received(message->data, message->size, message->peer, message->id, &status);
    }
    guard_check(message->data + message->size, SPARE);
    buffer_free(message->data, message->size + SPARE);
}

void messages_finish(message_t *messages, int count)
{
    for (int i = 0; i < count; i++) {
        message_finish(&messages[i]);
    }
}

void send_checked(int to, int tag, size_t size, int id)
{
    unsigned char *data = buffer_new(size, id);
    payload_fill(data, size, job.rank, id);
    MPI_Send(data, (int) size, MPI_BYTE, to, tag, job.comm);
    buffer_free(data, size);
}

void receive_checked(int from, int tag, size_t size, int id)
{
    message_t message = message_receive(from, tag, size, id);
    message_finish(&message);
}

void exchange_checked(int to, int from, int tag, size_t size, int id)
{
    message_t incoming = message_receive(from, tag, size, id);
    send_checked(to, tag, size, id);
    message_finish(&incoming);
}

void exchange_with_all(int tag, size_t size, int id)
{
    message_t *messages = allocate(2 * (size_t) job.size, sizeof(*messages));
    int count = 0;
    for (int step = 1; step < job.size; step++) {
        int peer = (job.rank + step) % job.size;
        /* The receiver is part of the id, so a message that reaches the wrong rank shows. */
        messages[count++] = message_send(peer, tag, size, id * job.size + peer);
        messages[count++] = message_receive(peer, tag, size, id * job.size + job.rank);
    }
    messages_finish(messages, count);
    free(messages);
}

void shift_buffers(void *out, void *in, size_t size, int tag, int id)
{
    MPI_Status status;
    payload_fill(out, size, job.rank, id);
    MPI_Sendrecv(out, (int) size, MPI_BYTE, job_layout.next, tag, in, (int) size, MPI_BYTE,
                 job_layout.previous, tag, job.comm, &status);
    check_received(in, size, job_layout.previous, id, &status);
}

void make_progress(void)
{
    /* A probe that matches returns without progress, so this asks for a tag that no test uses. */
    const int unused_tag = 32767;
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, unused_tag, job.comm, &found, MPI_STATUS_IGNORE);
}
