/* Two ends that send, acknowledge and repost as the core does, in any order and at any
 * pace: no send lacks a buffer, everything arrives, and then the connection falls silent. */
#include "btl_ib/connect/btl_ib_wire.h"
#include "btl_ib/messages/btl_ib_credits.h"
#include "btl_ib/messages/btl_ib_packet.h"
#include "tests/unit/property.h"

#include <sys/param.h>

enum {
    QUEUE = 1024
};

typedef struct {
    mca_btl_ib_header_t packets[QUEUE];
    unsigned head, tail;
} queue_t;

typedef struct end {
    struct end *peer;
    mca_btl_ib_credits_t credits;
    unsigned depth, posted, unposted; /* a depth of 0 is an SRQ */
    queue_t receives, ring;
    unsigned waiting, ring_share;
    uint16_t next_seq, acked, expected, ack_told;
    bool ack_urged;
} end_t;

static void transmit(end_t *end, uint8_t flags, bool by_ring)
{
    queue_t *queue = by_ring ? &end->peer->ring : &end->peer->receives;
    REQUIRE(queue->tail - queue->head < QUEUE);
    queue->packets[queue->tail++ % QUEUE]
        = (mca_btl_ib_header_t){.seq = flags & BTL_IB_PURE_ACK ? 0 : end->next_seq++,
                                .ack = end->ack_told = end->expected,
                                .reposted = mca_btl_ib_credits_tell(&end->credits),
                                .flags = flags};
    end->ack_urged = false;
    end->credits.spent += !by_ring;
    if (!by_ring && 0 != end->peer->depth) {
        REQUIRE(end->peer->posted > 0);
        --end->peer->posted;
    }
}

static void flush(end_t *end)
{
    while (end->waiting > 0 && (uint16_t) (end->next_seq - end->acked) < BTL_IB_SEND_WINDOW
           && mca_btl_ib_credits_allow_message(&end->credits)) {
        --end->waiting;
        transmit(end, one_in(8) ? BTL_IB_ACK_NOW : 0, between(0, 3) < end->ring_share);
    }
    if ((end->ack_urged || (uint16_t) (end->expected - end->ack_told) >= BTL_IB_SEND_WINDOW / 2
         || mca_btl_ib_credits_owed(&end->credits))
        && mca_btl_ib_credits_allow_ack(&end->credits)) {
        transmit(end, BTL_IB_PURE_ACK, false);
    }
}

/* However the credits stand, a peer can be woken unless an earlier wake-up is unanswered. */
static void wake(end_t *end)
{
    if (mca_btl_ib_credits_take_wake(&end->credits)) {
        transmit(end, BTL_IB_PURE_ACK | BTL_IB_WAKE | BTL_IB_ACK_NOW, false);
    }
}

static bool is_ready(const end_t *end, const queue_t *queue)
{
    const mca_btl_ib_header_t *packet = &queue->packets[queue->head % QUEUE];
    return queue->head != queue->tail
           && (packet->flags & BTL_IB_PURE_ACK || packet->seq == end->expected);
}

/* Returns whether a packet was there. One in the ring may overtake a pure ACK. */
static bool receive(end_t *end)
{
    bool by_ring = is_ready(end, &end->ring) && (!is_ready(end, &end->receives) || one_in(2));
    queue_t *queue = by_ring ? &end->ring : &end->receives;
    if (!is_ready(end, queue)) {
        return false;
    }
    mca_btl_ib_header_t packet = queue->packets[queue->head++ % QUEUE];
    REQUIRE(0 == end->credits.depth || mca_btl_ib_credits_hear(&end->credits, packet.reposted));
    if ((int16_t) (packet.ack - end->acked) > 0) {
        end->acked = packet.ack;
    }
    end->ack_urged |= 0 != (packet.flags & BTL_IB_ACK_NOW);
    end->expected += !(packet.flags & BTL_IB_PURE_ACK);
    if (one_in(4)) {
        flush(end); /* a reply from the callback, before the buffer is free */
    }
    if (!by_ring && 0 != end->depth
        && (++end->unposted == MAX(end->depth / 8, 1) || (packet.flags & BTL_IB_WAKE))) {
        end->credits.reposted += end->unposted;
        end->posted += end->unposted;
        end->unposted = 0;
        end->ack_urged |= 0 != (packet.flags & BTL_IB_WAKE);
    }
    flush(end);
    return true;
}

static void start(end_t ends[2])
{
    for (int i = 0; i < 2; ++i) {
        unsigned depth = one_in(8) ? 0 : between(BTL_IB_FEWEST_CREDITS, one_in(2) ? 8 : 32);
        ends[i] = (end_t){.peer = &ends[!i], .depth = depth, .posted = depth};
        ends[i].ring_share = one_in(2) ? 0 : between(1, 4);
    }
    for (int i = 0; i < 2; ++i) {
        ends[i].credits = mca_btl_ib_credits_start(ends[i].depth, ends[!i].depth);
    }
    for (int i = 0; i < 2; ++i) {
        uint16_t total = -between(0, 200); /* about to wrap round */
        ends[i].credits.spent = ends[i].credits.repaid = total;
        ends[!i].credits.reposted = ends[!i].credits.told = total;
    }
}

static void drain(end_t ends[2])
{
    unsigned allowance = 4 * (ends[0].waiting + ends[1].waiting) + 8 * BTL_IB_SEND_WINDOW;
    for (int first = one_in(2); receive(&ends[first]) || receive(&ends[!first]);
         first = one_in(2)) {
        REQUIRE(allowance-- > 0); /* credits do not chase each other for ever */
    }
    for (int i = 0; i < 2; ++i) {
        REQUIRE(0 == ends[i].waiting && ends[i].next_seq == ends[!i].expected);
        REQUIRE(!ends[i].ack_urged && mca_btl_ib_credits_allow_message(&ends[i].credits));
        REQUIRE(!ends[i].credits.waking);
    }
}

static void property(void)
{
    static end_t ends[2];
    start(ends);
    for (int phases = (int) between(1, 6); phases > 0; --phases) {
        unsigned eagerness[2] = {between(0, 3), between(0, 3)};
        unsigned sleepiness[2] = {between(1, 8), between(1, 8)};
        for (int steps = (int) between(1, 200); steps > 0; --steps) {
            int i = one_in(2);
            if (one_in(sleepiness[i])) {
                receive(&ends[i]);
            } else {
                ends[i].waiting += between(0, eagerness[i]);
                ends[i].ack_urged |= ends[i].expected != ends[i].ack_told && one_in(4);
                flush(&ends[i]);
                if (0 != ends[!i].depth && one_in(16)) {
                    wake(&ends[i]);
                }
            }
        }
        if (1 == phases || one_in(2)) {
            drain(ends);
        }
    }
    mca_btl_ib_credits_t *credits = &ends[0].credits;
    REQUIRE(0 == credits->depth
            || !mca_btl_ib_credits_hear(credits, credits->spent + between(1, 1000)));
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 10000, property);
}
