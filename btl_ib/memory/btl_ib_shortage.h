/* The words for a resource that has run out: which one, its count, and the cure. */
#ifndef MCA_BTL_IB_SHORTAGE_H
#define MCA_BTL_IB_SHORTAGE_H

#include "btl_ib/memory/btl_ib_pinning.h"

/* `holder` is "this rank" or "the peer". */
void mca_btl_ib_append_shortage(mca_btl_ib_text_t *text, mca_btl_ib_shortage_t shortage,
                                const char *holder);
/* Says what the locked-memory limit is, where it usually comes from and how to raise it. */
void mca_btl_ib_append_limit_advice(mca_btl_ib_text_t *text);

#endif
