/* What a matching component needs: messages that keep their order, whichever way they are sent, and
 * a handler that runs only on an MPI thread. */
#include "client.h"

#include <stdlib.h>
#include <string.h>

enum {
    BURST = 50,
    EAGER = 2000 /* a longer MPI message could open a connection for RDMA */
};

static int sent, received, at_once, waited;
static atomic_int completed;
static int with_completion;

static size_t size_of(int sender, int number)
{
    return 0 == number % 97 ? longest : random_size(sender, number, longest);
}

static void on_numbered(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    int number = received++;
    EXPECT(on_main_thread(), "the handler ran on the service thread");
    EXPECT(peer == from && TAG_NUMBERED == tag, "wrong endpoint or tag");
    EXPECT(0 == (uintptr_t) message % 8, "the message is not aligned");
    EXPECT(size_of(peer_rank, number) == size, "message %d has %zu bytes", number, size);
    payload_check(message, size, peer_rank, number);
    verdict_count(peer_rank, size);
}

static void on_sent(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_message_t *message = (mca_btl_ib_message_t *) completion;
    void *whole;
    memcpy(&whole, message->user, sizeof(whole));
    EXPECT(on_main_thread() && !completion->failed, "failed, or ran on the service thread");
    free(whole);
    core->message_free(message);
    ++completed;
}

/* The second half goes as the tail, which must last until the completion. */
static void send_with_tail(size_t size, int number)
{
    char *whole = allocate(1, size + 1);
    payload_fill(whole, size, job.rank, number);
    mca_btl_ib_message_t *message = core->message_alloc(peer, size);
    REQUIRE(NULL != message);
    message->size = size / 2;
    memcpy(message->data, whole, message->size);
    message->tail = whole + message->size;
    message->tail_size = size - message->size;
    message->completion.done = on_sent;
    memcpy(message->user, &whole, sizeof(whole));
    ++with_completion;
    if (core->send(peer, message, TAG_NUMBERED, 0)) {
        message->completion.failed = false;
        on_sent(&message->completion);
    }
}

static void send_next(void)
{
    int number = sent++;
    size_t size = size_of(job.rank, number);
    mca_btl_ib_lock(core);
    void *place = number % 4 < 2 ? mca_btl_ib_reserve(core, peer, size) : NULL;
    if (NULL != place) {
        payload_fill(place, size, job.rank, number);
        core->commit(peer, TAG_NUMBERED, size);
        ++at_once;
    } else if (2 == number % 4) {
        send_with_tail(size, number);
    } else {
        mca_btl_ib_message_t *message = core->message_alloc(peer, size);
        REQUIRE(NULL != message);
        payload_fill(message->data, size, job.rank, number);
        waited += !core->send(peer, message, TAG_NUMBERED, 3 == number % 8 ? BTL_IB_URGENT : 0);
    }
    mca_btl_ib_unlock(core);
}

/* MPI's message shares the queue, so it cannot overtake ours. */
static void exchange_behind(int id)
{
    exchange_checked(peer_rank, peer_rank, 0, random_size(0, id, EAGER), id);
    EXPECT(received >= sent, "MPI's message overtook %d of the core's", sent - received);
}

static void expect_backlog(bool expected)
{
    mca_btl_ib_lock(core);
    size_t bytes = core->backlog_bytes(peer);
    EXPECT(expected == (bytes > 0) && bytes == core->backlog_bytes(NULL),
           "the backlog has %zu bytes", bytes);
    EXPECT(!expected || (core->would_wait(peer) && NULL == mca_btl_ib_reserve(core, peer, 8)),
           "a new message could overtake the backlog");
    mca_btl_ib_unlock(core);
}

/* More than the core holds for a rank that makes no MPI call, so some must stay in the backlog. */
static void send_to_computing_rank(void)
{
    event_send("computing", peer_rank);
    event_wait("computing", peer_rank);
    int before = received;
    for (int i = 0; i < 20000; i++) {
        send_next();
    }
    expect_backlog(true);
    EXPECT(before == received, "the handler ran outside a progress call");
    event_send("sent", peer_rank);
    event_wait("sent", peer_rank);
}

void foreground(void)
{
    client_open();
    mca_btl_ib_lock(core);
    EXPECT(NULL == core->message_alloc(peer, longest + 1), "allocated too long a message");
    EXPECT(NULL == mca_btl_ib_reserve(core, peer, longest + 1), "reserved too long a message");
    core->set_handler(TAG_NUMBERED, on_numbered, false);
    mca_btl_ib_unlock(core);
    MPI_Barrier(job.comm);

    int rounds = argument("count");
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i <= round % BURST; i++) {
            send_next();
        }
        exchange_behind(round);
    }
    send_to_computing_rank();
    exchange_behind(rounds);
    await_count(&completed, with_completion, true);
    expect_backlog(false);
    EXPECT(received == sent, "%d of %d messages arrived", received, sent);
    EXPECT(at_once > 0 && waited > 0, "%d were committed, and %d waited", at_once, waited);
    expect_no_new_queue_pair();
    verdict_note("committed=%d waited=%d", at_once, waited);
}
