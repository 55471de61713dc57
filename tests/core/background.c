/* What a windows component needs: a handler that answers while its rank makes no MPI call. Rank 0
 * asks, and rank 1 answers. */
#include "client.h"

#include <stdlib.h>

enum {
    EAGER = 2000
};

static atomic_int requests, replies;
static atomic_int completed;
static int on_service_thread;

static size_t size_of(int sender, int number)
{
    return random_size(sender, number, longest);
}

static void send_and_solicit(uint8_t tag, int number)
{
    size_t size = size_of(job.rank, number);
    void *place = mca_btl_ib_reserve(core, peer, size);
    if (NULL != place) {
        payload_fill(place, size, job.rank, number);
        core->commit(peer, tag, size);
    } else {
        mca_btl_ib_message_t *message = core->message_alloc(peer, size);
        REQUIRE(NULL != message);
        payload_fill(message->data, size, job.rank, number);
        (void) core->send(peer, message, tag, BTL_IB_URGENT);
    }
    core->solicit(peer);
}

static void on_message(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    atomic_int *count = TAG_REQUEST == tag ? &requests : &replies;
    int number = *count;
    EXPECT(peer == from && size_of(peer_rank, number) == size, "message %d has %zu bytes", number,
           size);
    payload_check(message, size, peer_rank, number);
    verdict_count(peer_rank, size);
    on_service_thread += !on_main_thread();
    if (TAG_REQUEST == tag) {
        send_and_solicit(TAG_REPLY, number);
    }
    ++*count;
}

/* One request at a time, and then all the rest at once. MPI's messages go in between, and must not
 * hold up the requests while they wait for rank 1. */
static void ask(int count, bool polls)
{
    message_t *messages = allocate((size_t) count, sizeof(*messages));
    for (int i = 0; i < count; i++) {
        messages[i] = message_send(1, 0, random_size(0, i, EAGER), i);
        mca_btl_ib_lock(core);
        send_and_solicit(TAG_REQUEST, i);
        mca_btl_ib_unlock(core);
        if (i < argument("singly")) {
            await_count(&replies, i + 1, polls);
        }
    }
    await_count(&replies, count, polls);
    EXPECT(polls || on_service_thread > 0, "the service thread handled no reply");
    event_send("answered", 1);
    messages_finish(messages, count);
    free(messages);
}

/* With polls=0, rank 0 waits for the replies without a progress call too. */
void background(void)
{
    int count = argument("count");
    client_open();
    mca_btl_ib_lock(core);
    core->set_handler(0 == job.rank ? TAG_REPLY : TAG_REQUEST, on_message, true);
    mca_btl_ib_unlock(core);
    if (0 == job.rank) {
        event_wait("computing", 1);
        ask(count, argument("polls"));
    } else {
        event_send("computing", 0);
        event_wait("answered", 0);
        await_count(&requests, count, false);
        EXPECT(count == on_service_thread, "the service thread handled %d of %d requests",
               on_service_thread, count);
        for (int i = 0; i < count; i++) {
            receive_checked(0, 0, random_size(0, i, EAGER), i);
        }
    }
    expect_no_new_queue_pair();
}

static void on_ignored(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message, size_t size)
{
    (void) from, (void) tag, (void) message, (void) size;
}

static void on_done(mca_btl_ib_completion_t *completion)
{
    EXPECT(!completion->failed && !on_main_thread(), "failed, or ran on the main thread");
    ++completed;
}

/* Background completions run though nothing else is pending, and no progress call follows. */
void completions(void)
{
    client_open();
    mca_btl_ib_lock(core);
    core->set_handler(TAG_NUMBERED, on_ignored, true);
    mca_btl_ib_unlock(core);
    MPI_Barrier(job.comm);

    sleep_seconds(0.2); /* for the service thread to finish what the barrier left */
    mca_btl_ib_completion_t completion = {.done = on_done, .background = true};
    mca_btl_ib_lock(core);
    core->complete(&completion);
    mca_btl_ib_unlock(core);
    await_count(&completed, 1, false);

    sleep_seconds(0.2);
    mca_btl_ib_lock(core);
    mca_btl_ib_message_t *message = core->message_alloc(peer, 0);
    REQUIRE(NULL != message);
    message->completion = completion;
    REQUIRE(!core->send(peer, message, TAG_NUMBERED, BTL_IB_REUSABLE));
    mca_btl_ib_unlock(core);
    await_count(&completed, 2, false);
    mca_btl_ib_lock(core);
    core->message_free(message);
    mca_btl_ib_unlock(core);
}
