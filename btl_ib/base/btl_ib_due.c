#include "btl_ib/base/btl_ib_due.h"

unsigned mca_btl_ib_due;

mca_btl_ib_completion_queue_t mca_btl_ib_completed[2]
    = {{.tail = &mca_btl_ib_completed[0].head}, {.tail = &mca_btl_ib_completed[1].head}};

void mca_btl_ib_complete(mca_btl_ib_completion_t *completion)
{
    completion->failed = false;
    completion->target = NULL;
    mca_btl_ib_queue_completion(completion);
}
