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

static void grant_from(mca_osc_ib_window_t *window, mca_osc_ib_peer_queue_t *queue)
{
    mca_osc_ib_peer_t *first;
    while (NULL != (first = TAILQ_FIRST(queue))
           && take(window->locks, OSC_IB_FOR_EXCLUSIVE == first->waits)) {
        TAILQ_REMOVE(queue, first, in_queue);
        --window->locks->waiters;
        first->waits = OSC_IB_NOT_QUEUED;
        if (window->self == first) {
            first->lock = OSC_IB_LOCKED;
        } else {
            mca_osc_ib_signal(first, OSC_IB_GRANT, 0);
        }
    }
}

/* Releases the mutex. */
static void grant(mca_osc_ib_window_t *window)
{
    grant_from(window, &window->overtakers);
    grant_from(window, &window->queue);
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
    grant(window);
    return true;
}

bool mca_osc_ib_queue_release(mca_osc_ib_window_t *window)
{
    mca_osc_ib_mutex_take(window->locks);
    bool is_held = 0 != window->locks->holders;
    if (is_held) {
        let_go(window->locks);
    }
    grant(window);
    return is_held;
}

void mca_osc_ib_queue_overtake(mca_osc_ib_peer_t *origin)
{
    mca_osc_ib_window_t *window = origin->window;
    /* Otherwise its grant is on the way. */
    if (OSC_IB_FOR_SHARED == origin->waits) {
        origin->waits = OSC_IB_OVERTAKING;
        TAILQ_REMOVE(&window->queue, origin, in_queue);
        TAILQ_INSERT_TAIL(&window->overtakers, origin, in_queue);
        mca_osc_ib_mutex_take(window->locks);
        grant(window);
    }
}
