/* The queue of address ranges whose pages have changed, from the monitor or the hooks to the cache.
 * Adding takes no lock and allocates nothing, as a thread inside munmap or free waits for it. */
#ifndef MCA_BTL_IB_CHANGES_H
#define MCA_BTL_IB_CHANGES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    BTL_IB_MAX_CHANGES = 4096 /* any more count as a change of every page */
};

void mca_btl_ib_changes_add(uintptr_t start, uintptr_t end);
/* Between these two calls changes count as pending, and taking them waits. */
void mca_btl_ib_changes_begin(void);
void mca_btl_ib_changes_end(void);

/* Lets the thread that reports a change run, which may need this very core. */
void mca_btl_ib_changes_pause(unsigned attempt);

bool mca_btl_ib_changes_pending(void);
/* For one thread at a time. No range is empty. */
void mca_btl_ib_changes_take(void (*changed)(uintptr_t start, uintptr_t end));

#endif
