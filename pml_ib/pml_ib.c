#include "pml_ib/pml_ib.h"

mca_pml_ib_t mca_pml_ib = {.tasks = STAILQ_HEAD_INITIALIZER(mca_pml_ib.tasks)};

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

static bool take_own_tasks(mca_pml_ib_tasks_t *own)
{
    mca_pml_ib_task_t *next = STAILQ_FIRST(&mca_pml_ib.tasks);
    STAILQ_INIT(&mca_pml_ib.tasks);
    STAILQ_INIT(own);
    while (NULL != next) {
        mca_pml_ib_task_t *task = next;
        next = STAILQ_NEXT(task, in_tasks);
        mca_pml_ib_tasks_t *list
            = pthread_equal(task->thread, pthread_self()) ? own : &mca_pml_ib.tasks;
        STAILQ_INSERT_TAIL(list, task, in_tasks);
    }
    return !STAILQ_EMPTY(own);
}

/* A call runs only the tasks that it has caused. coll/adapt sends and receives under a mutex that
 * the callbacks of its other requests take. */
void mca_pml_ib_run_tasks(void)
{
    for (mca_pml_ib_tasks_t own; take_own_tasks(&own);) {
        for (mca_pml_ib_task_t *task; NULL != (task = STAILQ_FIRST(&own));) {
            STAILQ_REMOVE_HEAD(&own, in_tasks);
            task->run(task);
        }
    }
}
