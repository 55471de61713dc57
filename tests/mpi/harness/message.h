/* Checked messages on the job's communicator. Each is recorded for the proof by its receiver. */
#ifndef MESSAGE_H
#define MESSAGE_H

#include "suite.h"

typedef struct {
    unsigned char *data;
    size_t size;
    int peer;
    int id;
    bool incoming;
    MPI_Request request;
} message_t;

message_t message_send(int to, int tag, size_t size, int id);
message_t message_receive(int from, int tag, size_t size, int id);
/* Waits, checks and frees. */
void message_finish(message_t *message);
void messages_finish(message_t *messages, int count);

/* Blocking forms. */
void send_checked(int to, int tag, size_t size, int id);
void receive_checked(int from, int tag, size_t size, int id);
void exchange_checked(int to, int from, int tag, size_t size, int id);
/* One message to and from every other rank, all started before any is awaited. */
void exchange_with_all(int tag, size_t size, int id);

/* For a message that the test received itself. */
void check_received(const void *data, size_t size, int sender, int id, const MPI_Status *status);
/* Fills `out` and sends it to the next rank; receives from the previous one into `in`. */
void shift_buffers(void *out, void *in, size_t size, int tag, int id);
void make_progress(void);

#endif
