/* A rank whose operations are complete may leave MPI. Here it returns only once its partner has
 * finished too, so anything stranded in a queue is a deadlock and not merely a delay. */
#include "harness/events.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <stdlib.h>

/* The two swap events, so that neither runs ahead into the next round. */
static void meet_outside_mpi(bool sleeper)
{
    if (sleeper) {
        event_wait("finished", job_layout.partner);
        event_send("awake", job_layout.partner);
    } else {
        event_send("finished", job_layout.partner);
        event_wait("awake", job_layout.partner);
    }
}

static void send_then_sleep(int count, size_t size, bool blocking)
{
    int partner = job_layout.partner;
    if (job_layout.follows) {
        /* Lets a backlog build up. */
        sleep_seconds(count > 1 ? 0.1 : 0);
        for (int id = 0; id < count; id++) {
            receive_checked(partner, 0, size, id);
        }
    } else if (blocking) {
        for (int id = 0; id < count; id++) {
            send_checked(partner, 0, size, id);
        }
    } else {
        message_t *sends = allocate((size_t) count, sizeof(*sends));
        for (int id = 0; id < count; id++) {
            sends[id] = message_send(partner, 0, size, id);
        }
        messages_finish(sends, count);
        free(sends);
    }
    meet_outside_mpi(job_layout.leads);
}

static void sender_sleeps(void)
{
    const struct {
        int count;
        size_t size;
    } bursts[] = {{1, 8}, {1, 4000}, {1, 300 * KIB}, {20, 8}, {1000, 8}, {300, 4000}, {20, 20000}};
    for (int i = 0; MPI_PROC_NULL != job_layout.partner && i < LENGTH(bursts); i++) {
        send_then_sleep(bursts[i].count, bursts[i].size, true);
        send_then_sleep(bursts[i].count, bursts[i].size, false);
    }
}

/* A sender of a large message waits for the receiver's last word, which must not be held back. */
static void receiver_sleeps(void)
{
    const size_t sizes[] = {8, 20000, MIB};
    for (int id = 0; MPI_PROC_NULL != job_layout.partner && id < LENGTH(sizes); id++) {
        if (job_layout.leads) {
            send_checked(job_layout.partner, 0, sizes[id], id);
        } else {
            receive_checked(job_layout.partner, 0, sizes[id], id);
        }
        meet_outside_mpi(job_layout.follows);
    }
}

/* Each receive finds its message waiting, so the replies are made with little or no progress. */
static void reply_then_sleep(int count, size_t size)
{
    int partner = job_layout.partner;
    message_t *messages = allocate((size_t) count, sizeof(*messages));
    if (job_layout.follows) {
        MPI_Probe(partner, 1, job.comm, MPI_STATUS_IGNORE);
    }
    for (int id = 0; id < count; id++) {
        messages[id] = (job_layout.leads ? message_send : message_receive)(partner, 0, size, id);
    }
    if (job_layout.leads) {
        send_checked(partner, 1, 8, count);
    } else {
        receive_checked(partner, 1, 8, count);
    }
    messages_finish(messages, count);
    free(messages);
    meet_outside_mpi(job_layout.follows);
}

static void match_then_sleep(void)
{
    MPI_Request sends[40];
    int partner = job_layout.partner;
    if (job_layout.leads) {
        for (int i = 0; i < LENGTH(sends); i++) {
            MPI_Issend(NULL, 0, MPI_BYTE, partner, i, job.comm, &sends[i]);
        }
        MPI_Waitall(LENGTH(sends), sends, MPI_STATUSES_IGNORE);
    } else {
        MPI_Probe(partner, LENGTH(sends) - 1, job.comm, MPI_STATUS_IGNORE);
        for (int i = 0; i < LENGTH(sends); i++) {
            MPI_Recv(NULL, 0, MPI_BYTE, partner, i, job.comm, MPI_STATUS_IGNORE);
        }
    }
    meet_outside_mpi(job_layout.follows);
}

/* Needs an SRQ: credits allow fewer replies. */
static void receiver_of_many_sleeps(void)
{
    if (MPI_PROC_NULL != job_layout.partner) {
        match_then_sleep();
    }
    for (int round = 0; MPI_PROC_NULL != job_layout.partner && round < 2; round++) {
        reply_then_sleep(64, 16 * KIB);
    }
}

/* The very first message also waits for a connection; its send may not complete before that. */
static void first_sender_sleeps(void)
{
    if (0 != job.rank) {
        receive_checked(0, 0, 8, job.rank);
        event_send("received", 0);
        return;
    }
    for (int peer = 1; peer < job.size; peer++) {
        send_checked(peer, 0, 8, peer);
    }
    for (int peer = job.size - 1; peer > 0; peer--) {
        event_wait("received", peer);
    }
}

const test_t sleep_tests[] = {
    {"sleep.first_send", first_sender_sleeps, TEST_FIRST},
    {"sleep.sender", sender_sleeps, 0},
    {"sleep.receiver", receiver_sleeps, 0},
    {"sleep.receiver_of_many", receiver_of_many_sleeps, TEST_BY_NAME},
    {0},
};
