/* The regions that peers may read or write, by key. A put or get that comes as a message is checked
 * against them, as the adapter would check it. Safe in any thread. */
#ifndef MCA_BTL_IB_KEYS_H
#define MCA_BTL_IB_KEYS_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* False if the process is out of memory. */
bool mca_btl_ib_keys_add(const struct ibv_mr *mr, int access);
/* Does nothing if it was never added. */
void mca_btl_ib_keys_remove(const struct ibv_mr *mr);
bool mca_btl_ib_key_allows(struct ibv_context *context, uint32_t rkey, uint64_t address,
                           uint64_t size, int access);

#endif
