/* Two ends of a lane, over a network that loses, doubles and reorders. */
#include "btl_ib/connect/btl_ib_state.h"
#include "tests/unit/property.h"

enum {
    NETWORK_SIZE = 64,
    ROUNDS_TO_SETTLE = 3
};

typedef struct {
    enum {
        REQUEST,
        ACCEPT,
        REJECT
    } kind;
    int to;
    uint32_t attempt, withdrawn;
    int qp, joined_to; /* the sender's queue pair; the second is known only to the test */
} message_t;

typedef struct {
    mca_btl_ib_attempts_t attempts;
    enum {
        IDLE,
        CONNECTING,
        INITIATED,
        ACCEPTED
    } state;
    int qp, joined_to; /* 0 for none */
    message_t sent;
    int last_answered; /* the peer's queue pair */
} end_t;

static end_t ends[2]; /* the first leads */
static message_t network[NETWORK_SIZE];
static int in_flight, last_qp;

static void transmit(message_t message)
{
    network[in_flight < NETWORK_SIZE ? in_flight++ : (int) between(0, NETWORK_SIZE - 1)] = message;
}

static void drop(end_t *end)
{
    end->state = IDLE;
    end->qp = end->joined_to = 0;
}

static void initiate(end_t *end)
{
    if (IDLE == end->state) {
        end->qp = ++last_qp;
        end->state = CONNECTING;
        end->sent = (message_t){
            .kind = REQUEST, .to = end == &ends[0], .attempt = ++end->attempts.ours, .qp = end->qp};
    }
    if (CONNECTING == end->state) {
        transmit(end->sent);
    }
}

static void on_request(end_t *end, message_t request)
{
    mca_btl_ib_standing_t standing = ACCEPTED == end->state ? BTL_IB_HAS_ACCEPTED
                                     : CONNECTING == end->state && end == &ends[0]
                                         ? BTL_IB_HAS_PRIORITY
                                         : BTL_IB_HAS_NEITHER;
    mca_btl_ib_verdict_t verdict
        = mca_btl_ib_judge_request(&end->attempts, request.attempt, standing);
    if (BTL_IB_DO_ACCEPT == verdict) {
        /* No request is accepted twice, or after a later one. */
        REQUIRE(request.qp > end->last_answered);
        drop(end);
        end->qp = ++last_qp;
        end->state = ACCEPTED;
        end->joined_to = end->last_answered = request.qp;
        end->sent = (message_t){.kind = ACCEPT,
                                .to = !request.to,
                                .attempt = request.attempt,
                                .withdrawn = end->attempts.ours,
                                .qp = end->qp,
                                .joined_to = request.qp};
    }
    if (BTL_IB_DO_REJECT == verdict) {
        /* The request of a connection that stands is never refused: its accept may have been lost.
         */
        REQUIRE(request.qp != end->joined_to || INITIATED == end->state);
        transmit((message_t){.kind = REJECT, .to = !request.to, .attempt = request.attempt});
    } else {
        REQUIRE(ACCEPT == end->sent.kind && request.qp == end->joined_to);
        transmit(end->sent);
    }
}

static void on_answer(end_t *end, message_t answer)
{
    if (CONNECTING != end->state || answer.attempt != end->attempts.ours) {
        return;
    }
    if (REJECT == answer.kind) {
        drop(end);
        return;
    }
    REQUIRE(answer.joined_to == end->qp && 0 == end->joined_to);
    end->joined_to = answer.qp;
    end->state = INITIATED;
    mca_btl_ib_withdraw_attempts(&end->attempts, answer.withdrawn);
}

static bool connected(void)
{
    return 0 != ends[0].qp && 0 != ends[1].qp && ends[0].joined_to == ends[1].qp
           && ends[1].joined_to == ends[0].qp;
}

static message_t take_any(void)
{
    int index = (int) between(0, in_flight - 1);
    message_t message = network[index];
    network[index] = network[--in_flight];
    return message;
}

static void deliver(message_t message)
{
    int standing = connected() ? ends[0].qp : 0;
    if (REQUEST == message.kind) {
        on_request(&ends[message.to], message);
    } else {
        on_answer(&ends[message.to], message);
    }
    /* Nothing that is still under way disturbs a connection. */
    REQUIRE(0 == standing || (connected() && standing == ends[0].qp));
}

static void deliver_all(void)
{
    while (in_flight > 0) {
        deliver(take_any());
    }
}

static void start(void)
{
    in_flight = last_qp = 0;
    for (int i = 0; i < 2; ++i) {
        ends[i] = (end_t){.attempts.ours = one_in(2) ? 0 : UINT32_MAX - between(0, 20)};
    }
    ends[0].attempts.theirs = ends[1].attempts.ours;
    ends[1].attempts.theirs = ends[0].attempts.ours;
}

/* Without loss, a crossing needs neither a timeout nor a second attempt, and the leader wins. */
static void crossed_requests(void)
{
    start();
    for (int copies = (int) between(1, 3); copies > 0; --copies) {
        initiate(&ends[0]);
        initiate(&ends[1]);
    }
    deliver_all();
    REQUIRE(connected() && 3 == last_qp && INITIATED == ends[0].state);
}

static void suffer(void)
{
    unsigned calm = between(2, 40);
    for (int steps = (int) between(1, 400); steps > 0; --steps) {
        end_t *end = &ends[one_in(2)];
        if (one_in(calm)) {
            drop(end); /* an attempt timed out, or a queue pair failed */
        } else if (0 == in_flight || one_in(3)) {
            initiate(end);
        } else {
            message_t message = take_any();
            if (one_in(4)) {
                transmit(message);
            }
            if (!one_in(4)) {
                deliver(message);
            }
        }
    }
}

/* Once the network is sound the ends meet, whether one or both have something to send. */
static void settle(void)
{
    unsigned wanting = between(1, 3);
    for (int round = 0; !connected(); ++round) {
        REQUIRE(round < ROUNDS_TO_SETTLE);
        for (int i = 0; i < 2; ++i) {
            if (wanting >> i & 1 && 0 != ends[i].joined_to && ends[i].joined_to != ends[!i].qp) {
                drop(&ends[i]); /* its sends go unanswered */
            }
        }
        for (int i = 0; i < 2; ++i) {
            if (wanting >> i & 1 || CONNECTING == ends[i].state) {
                initiate(&ends[i]);
            }
        }
        deliver_all();
    }
    deliver_all();
}

static void property(void)
{
    crossed_requests();
    start();
    suffer();
    settle();
}

int main(int argc, char **argv)
{
    return for_each_seed(argc, argv, 20000, property);
}
