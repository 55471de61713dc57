#include "osc_ib/osc_ib_queue.h"

#include "osc_ib/osc_ib_send.h"

static bool take(mca_osc_ib_locks_t *locks, bool exclusive)
{
    bool is_free = exclusive ? 0 == locks->holders : locks->holders >= 0;
    if (is_free) {
        locks->holders += exclusive ? -1 : 1;
    }
    return is_free;
}

static void let_go(mca_osc_ib_locks_t *locks)
{
    locks->holders -= locks->holders > 0 ? 1 : -1;
}

bool mca_osc_ib_try_lock(mca_osc_ib_locks_t *locks, bool exclusive)
{
    mca_osc_ib_mutex_take(locks);
    bool taken = 0 == locks->waiters && take(locks, exclusive);
    mca_osc_ib_mutex_release(locks);
    return taken;
}

bool mca_osc_ib_try_unlock(mca_osc_ib_locks_t *locks)
{
    mca_osc_ib_mutex_take(locks);
    bool is_alone = 0 == locks->waiters;
    if (is_alone) {
        let_go(locks);
    }
    mca_osc_ib_mutex_release(locks);
    return is_alone;
}

static bool try_to_grant(mca_osc_ib_peer_t *origin)
{
    mca_osc_ib_window_t *window = origin->window;
    bool exclusive = OSC_IB_FOR_EXCLUSIVE == origin->waits;
    if (!take(window->locks, exclusive)) {
        return false;
    }
    TAILQ_REMOVE(&window->queue, origin, in_queue);
    --window->locks->waiters;
    origin->waits = OSC_IB_NOT_QUEUED;
    origin->overtook_in = window->overtaking.elders > 0 ? window->overtaking.round : 0;
    if (exclusive) {
        window->overtaking.rounds_for_writer = 0;
    }
    if (window->self == origin) {
        origin->lock = OSC_IB_LOCKED;
    } else {
        mca_osc_ib_signal(origin, OSC_IB_GRANT, 0);
    }
    return true;
}

/* Releases the mutex. */
static void grant_in_order(mca_osc_ib_window_t *window)
{
    while (!TAILQ_EMPTY(&window->queue) && try_to_grant(TAILQ_FIRST(&window->queue))) {
    }
    mca_osc_ib_mutex_release(window->locks);
}

bool mca_osc_ib_queue_join(mca_osc_ib_peer_t *origin, bool exclusive)
{
    mca_osc_ib_window_t *window = origin->window;
    if (OSC_IB_NOT_QUEUED != origin->waits) {
        return false;
    }
    origin->waits = exclusive ? OSC_IB_FOR_EXCLUSIVE : OSC_IB_FOR_SHARED;
    TAILQ_INSERT_TAIL(&window->queue, origin, in_queue);
    mca_osc_ib_mutex_take(window->locks);
    ++window->locks->waiters;
    /* As long as an elder holds the lock, the writer has to wait anyway. */
    if (window->overtaking.elders > 0) {
        (void) try_to_grant(origin);
    }
    grant_in_order(window);
    return true;
}

bool mca_osc_ib_queue_release(mca_osc_ib_peer_t *origin)
{
    mca_osc_ib_window_t *window = origin->window;
    mca_osc_ib_mutex_take(window->locks);
    bool is_held = 0 != window->locks->holders;
    if (is_held) {
        let_go(window->locks);
        window->overtaking.elders
            -= window->overtaking.elders > 0 && window->overtaking.round != origin->overtook_in;
    }
    grant_in_order(window);
    return is_held;
}

/* Each round against one writer needs twice the wait of the round before. Readers whose epochs
 * merely overlap therefore soon let it in. */
void mca_osc_ib_queue_overtake(mca_osc_ib_peer_t *origin, unsigned doublings)
{
    mca_osc_ib_window_t *window = origin->window;
    mca_osc_ib_mutex_take(window->locks);
    if (OSC_IB_FOR_SHARED == origin->waits && window->locks->holders > 0
        && doublings >= window->overtaking.rounds_for_writer) {
        ++window->overtaking.round;
        ++window->overtaking.rounds_for_writer;
        window->overtaking.elders = window->locks->holders;
        for (mca_osc_ib_peer_t *waiter = TAILQ_FIRST(&window->queue), *next; NULL != waiter;
             waiter = next) {
            next = TAILQ_NEXT(waiter, in_queue);
            (void) try_to_grant(waiter);
        }
    }
    mca_osc_ib_mutex_release(window->locks);
}
