#include "btl_ib/connect/btl_ib_budget.h"

#include <limits.h>
#include <sys/param.h>

#define REFUSAL_TIME (5 * BTL_IB_SECOND)
#define PROMISE_TIME (2 * BTL_IB_SECOND)

enum {
    /* Adapters offer several times as many, but cache the state of only some thousands. */
    QUEUE_PAIRS_PER_HOST = 16384,
    MOST_UD_PER_RANK = 4, /* any more are taken from those */
};

mca_btl_ib_budget_t mca_btl_ib_budget = {.limit = INT_MAX};
static mca_btl_ib_budget_t *const budget = &mca_btl_ib_budget;

static unsigned default_limit(void)
{
    int for_datagrams = 0;
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        for_datagrams += mca_btl_ib_fabric.devices[i].queue_pairs;
    }
    int share = QUEUE_PAIRS_PER_HOST / (int) (opal_process_info.num_local_peers + 1)
                - MAX(for_datagrams - MOST_UD_PER_RANK, 0);
    return MIN((unsigned) MAX(share, 0), mca_btl_ib_affordable_connections());
}

void mca_btl_ib_budget_open(void)
{
    int wanted = mca_btl_ib_settings.max_connections;
    *budget = (mca_btl_ib_budget_t){.limit
                                    = BTL_IB_AUTO != wanted ? (unsigned) wanted : default_limit()};
    mca_btl_ib_limit_connections(budget->limit);
    mca_btl_ib_explain("at most %u connections: %s", budget->limit,
                       BTL_IB_AUTO != wanted
                           ? "set by btl_ib_max_connections"
                           : "this rank's share of the host's, within the adapter's limit and the "
                             "locked memory");
}

static unsigned limit_now(void)
{
    if (OPAL_UNLIKELY(0 != budget->refused_at)
        && mca_btl_ib_now() - budget->refused_at > REFUSAL_TIME) {
        budget->refused_at = 0;
    }
    return 0 != budget->refused_at ? budget->ceiling : budget->limit;
}

bool mca_btl_ib_has_room_for(const mca_btl_ib_peer_t *peer)
{
    if (OPAL_UNLIKELY(NULL != budget->promised)
        && mca_btl_ib_now() - budget->promised_at > PROMISE_TIME) {
        budget->promised = NULL;
    }
    bool is_kept = NULL != budget->promised && peer != budget->promised;
    return mca_btl_ib_fabric.totals.queue_pairs + is_kept < limit_now();
}

/* RDMA may take half of the budget, and the rest only if all peers could still be connected. */
static bool has_room_for_rdma(unsigned count)
{
    unsigned limit = limit_now();
    return count < limit / 2 || count + mca_btl_ib_connections_to_come() < limit;
}

bool mca_btl_ib_budget_allows(const mca_btl_ib_lane_t *lane, bool is_needed)
{
    unsigned count = mca_btl_ib_fabric.totals.queue_pairs;
    if (BTL_IB_LANE_NOTICE == lane->index || mca_btl_ib_is_self(lane->peer)) {
        return true; /* the first lasts for a moment, and nothing could replace the second */
    }
    /* A successor need not wait until the connection that it replaces has drained. */
    bool replaces = NULL != lane->connection || NULL != lane->loss.port;
    if (replaces) {
        count -= budget->draining + (NULL != lane->connection);
    }
    if (BTL_IB_LANE_MESSAGES != lane->index) {
        return replaces ? count < limit_now() : has_room_for_rdma(count);
    }
    if (is_needed || replaces) {
        return count < limit_now() || NULL != lane->connection
               || (is_needed && 0 == mca_btl_ib_message_connections() + budget->draining);
    }
    return mca_btl_ib_has_room_for(lane->peer);
}

void mca_btl_ib_budget_promise(const mca_btl_ib_peer_t *peer)
{
    budget->promised = peer;
    budget->promised_at = mca_btl_ib_now();
}

void mca_btl_ib_budget_note_refusal(unsigned spare)
{
    unsigned count = MIN(mca_btl_ib_fabric.totals.queue_pairs, budget->limit);
    budget->ceiling = count - MIN(spare, count);
    budget->refused_at = mca_btl_ib_now();
}
