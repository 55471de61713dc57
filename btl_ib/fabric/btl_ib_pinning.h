/* Registration with one device, counted against the locked-memory limit. Safe in any thread. */
#ifndef MCA_BTL_IB_PINNING_H
#define MCA_BTL_IB_PINNING_H

#include "btl_ib/fabric/btl_ib_fabric.h"

/* Reads the limit and makes fork safe; before any device is opened. */
void mca_btl_ib_pinning_open(void);

/* Bytes that this process may lock; UINT64_MAX if nothing holds it back. */
uint64_t mca_btl_ib_pinning_limit(void);
/* The limit, less what stays free for buffers that we cannot do without. */
uint64_t mca_btl_ib_pinning_allowance(void);
/* The least that lets a rank with this many devices talk to a peer. */
uint64_t mca_btl_ib_pinning_needed(int devices);
/* Whether that much more would leave room for the queues of connections yet to come. */
bool mca_btl_ib_may_pin(uint64_t bytes);
/* Says what the limit is, where it usually comes from and how to raise it. */
void mca_btl_ib_append_limit_advice(mca_btl_ib_text_t *text);

/* NULL with errno set on failure. */
struct ibv_mr *mca_btl_ib_pin(mca_btl_ib_device_t *device, void *base, size_t size, int access);
void mca_btl_ib_unpin(struct ibv_mr *mr);

/* Zeroed pages of their own. */
struct ibv_mr *mca_btl_ib_pin_new(mca_btl_ib_device_t *device, size_t size, int access,
                                  mca_btl_ib_cause_t *cause);
/* Takes NULL. */
void mca_btl_ib_unpin_and_free(struct ibv_mr *mr);

#endif
