/* Address handles for datagrams. Making one is a system call, and on RoCE can wait for ARP, so each
 * is kept, and serves all the ranks behind one port of a host. */
#ifndef MCA_BTL_IB_HANDLES_H
#define MCA_BTL_IB_HANDLES_H

#include "btl_ib/fabric/btl_ib_fabric.h"

void mca_btl_ib_handles_open(void);
/* After the queue pairs that have used them. */
void mca_btl_ib_handles_close(void);
/* NULL with errno set if it cannot be made. */
struct ibv_ah *mca_btl_ib_handle_for(const mca_btl_ib_local_address_t *local,
                                     const mca_btl_ib_address_t *remote);

#endif
