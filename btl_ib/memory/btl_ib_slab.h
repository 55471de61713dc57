/* Pinned memory of the core's own. It comes before the cache, whose idle entries make way. */
#ifndef MCA_BTL_IB_SLAB_H
#define MCA_BTL_IB_SLAB_H

#include "btl_ib/btl_ib_core.h"
#include "btl_ib/memory/btl_ib_pinning.h"

#include <sys/queue.h>

/* For a loop around a verb that has just failed: returns true if it lacked room, and something has
 * been evicted. Otherwise notes the shortage, and leaves errno as it was. */
bool mca_btl_ib_make_room(mca_btl_ib_resource_t resource, const mca_btl_ib_device_t *device,
                          uint64_t bytes);
/* As mca_btl_ib_may_pin_buffers, after evicting what it takes. */
bool mca_btl_ib_find_room_for_buffers(uint64_t bytes);

/* Zeroed pages, registered with one device. */
struct ibv_mr *mca_btl_ib_pin_new(mca_btl_ib_device_t *device, size_t size, int access,
                                  mca_btl_ib_cause_t *cause);
/* Does nothing for NULL. */
void mca_btl_ib_unpin_and_free(struct ibv_mr *mr);

typedef enum {
    BTL_IB_SLAB_LOCAL,
    BTL_IB_SLAB_READ_INTO, /* on iWARP the answer to a read arrives as a remote write */
    BTL_IB_SLAB_SCRATCH,   /* on iWARP peers also read it, to probe a new connection */
} mca_btl_ib_slab_use_t;

/* Zeroed pages, registered with every device that does not stand by. Under the core's lock. */
typedef struct mca_btl_ib_slab {
    mca_btl_ib_region_t region; /* it has only the local keys */
    char *base;                 /* NULL if there are none */
    size_t size;
    mca_btl_ib_slab_use_t use;
    struct ibv_mr *mrs[BTL_IB_MAX_DEVICES];
    LIST_ENTRY(mca_btl_ib_slab) link;
} mca_btl_ib_slab_t;

int mca_btl_ib_slab_create(mca_btl_ib_slab_t *slab, size_t size, mca_btl_ib_slab_use_t use,
                           mca_btl_ib_cause_t *cause);
/* Does nothing if it was never created. */
void mca_btl_ib_slab_destroy(mca_btl_ib_slab_t *slab);

/* Makes a device that stands by ready for connections, for good. From now on the program's memory
 * is registered with it too, if there is a place left for its keys. */
int mca_btl_ib_activate(mca_btl_ib_device_t *device, mca_btl_ib_cause_t *cause);

#endif
