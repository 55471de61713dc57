#include "btl_ib/memory/btl_ib_changes.h"

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

static struct {
    atomic_uint adders, added, taken;
    atomic_bool overflowed;
    struct {
        uintptr_t start, end;
    } ranges[BTL_IB_MAX_CHANGES];
} queue;

void mca_btl_ib_changes_begin(void)
{
    ++queue.adders;
}

void mca_btl_ib_changes_end(void)
{
    --queue.adders;
}

static void append(uintptr_t start, uintptr_t end)
{
    unsigned slot = queue.added;
    do {
        if ((int) (slot - queue.taken) >= BTL_IB_MAX_CHANGES) {
            queue.overflowed = true;
            return;
        }
    } while (!atomic_compare_exchange_weak(&queue.added, &slot, slot + 1));
    queue.ranges[slot % BTL_IB_MAX_CHANGES].start = start;
    queue.ranges[slot % BTL_IB_MAX_CHANGES].end = end;
}

void mca_btl_ib_changes_add(uintptr_t start, uintptr_t end)
{
    if (start < end) {
        mca_btl_ib_changes_begin();
        append(start, end);
        mca_btl_ib_changes_end();
    }
}

bool mca_btl_ib_changes_pending(void)
{
    return 0 != queue.adders || queue.added != queue.taken || queue.overflowed;
}

/* Yielding is quicker, but only sleep gives way to a thread of lower priority. */
void mca_btl_ib_changes_pause(unsigned attempt)
{
    if (attempt < 16) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    }
}

static void wait_for_adders(void)
{
    for (unsigned attempt = 0; 0 != queue.adders; ++attempt) {
        mca_btl_ib_changes_pause(attempt);
    }
}

void mca_btl_ib_changes_take(void (*changed)(uintptr_t start, uintptr_t end))
{
    wait_for_adders(); /* until what has been announced has a slot */
    unsigned added = queue.added;
    wait_for_adders(); /* until those slots are filled */
    for (unsigned slot = queue.taken; slot != added; queue.taken = ++slot) {
        changed(queue.ranges[slot % BTL_IB_MAX_CHANGES].start,
                queue.ranges[slot % BTL_IB_MAX_CHANGES].end);
    }
    if (atomic_exchange(&queue.overflowed, false)) {
        changed(0, UINTPTR_MAX);
    }
}
