#include "pml_ib/pml_ib.h"

mca_pml_ib_t mca_pml_ib = {.tasks = STAILQ_HEAD_INITIALIZER(mca_pml_ib.tasks)};

void mca_pml_ib_out_of_memory(void)
{
    mca_btl_ib_give_up("is out of memory; run fewer ranks per host.");
}

void mca_pml_ib_reject(mca_btl_ib_endpoint_t *from, const char *what)
{
    if (NULL == from) {
        mca_btl_ib_give_up(
            "has received %s by another transport. Install the same release of ib on "
            "every host.",
            what);
    }
    mca_pml_ib.core.reject(from, what);
}

void mca_pml_ib_run_tasks(void)
{
    for (mca_pml_ib_task_t *task; NULL != (task = STAILQ_FIRST(&mca_pml_ib.tasks));) {
        STAILQ_REMOVE_HEAD(&mca_pml_ib.tasks, in_tasks);
        task->run(task);
    }
}
