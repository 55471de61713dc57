/* MPI's point-to-point messages, on the core of ib and on Open MPI's other BTLs.
 *
 * The core's lock covers this component too. A function runs under it, unless it is an entry of
 * Open MPI's table or its comment says "Without the lock". The service thread never comes here, so
 * the shortest paths of a program without threads skip the lock.
 *
 * Another BTL, or a request's callback, may call back into this component. So whatever calls one is
 * a task, which runs when its cause has been dealt with, and may release the lock. */
#ifndef MCA_PML_IB_H
#define MCA_PML_IB_H

#include "pml_ib/pml_ib_compat.h"

#include "btl_ib/btl/btl_ib_client.h"
#include "pml_ib/pml_ib_queues.h"
#include "pml_ib/pml_ib_wire.h"

#include <pthread.h>
#include <sys/param.h>
#include <sys/queue.h>

#define PML_IB_EXTERN extern __attribute__((visibility("hidden")))
#define PML_IB_OWNER(pointer, type, member)                                                        \
    ((type *) (void *) ((char *) (pointer) - (offsetof(type, member))))

typedef struct mca_pml_ib_task {
    void (*run)(struct mca_pml_ib_task *task);
    pthread_t thread; /* that has added it */
    STAILQ_ENTRY(mca_pml_ib_task) in_tasks;
} mca_pml_ib_task_t;
typedef STAILQ_HEAD(, mca_pml_ib_task) mca_pml_ib_tasks_t;

typedef struct {
    mca_btl_ib_core_t core; /* only the lock, in a process without a usable port */
    mca_pml_ib_tasks_t tasks;
    /* A datatype with this flag needs no convertor. It is 0 if a buffer may be a GPU's. */
    uint16_t plain_flag;
    bool is_closed;
    size_t unexpected_limit;
} mca_pml_ib_t;

PML_IB_EXTERN mca_pml_ib_t mca_pml_ib;

#define PML_IB_LOCK()   mca_btl_ib_lock(&mca_pml_ib.core)
#define PML_IB_UNLOCK() mca_btl_ib_unlock(&mca_pml_ib.core)

/* For a message that makes no sense. `from` is NULL if another BTL has brought it. */
BTL_IB_COLD void mca_pml_ib_reject(mca_btl_ib_endpoint_t *from, const char *what);
void mca_pml_ib_run_tasks(void);

static inline void mca_pml_ib_add_task(mca_pml_ib_task_t *task, void (*run)(mca_pml_ib_task_t *))
{
    task->run = run;
    task->thread = pthread_self();
    STAILQ_INSERT_TAIL(&mca_pml_ib.tasks, task, in_tasks);
}

/* Every way out of this component passes here. */
BTL_IB_INLINE void mca_pml_ib_settle(void)
{
    if (OPAL_UNLIKELY(!STAILQ_EMPTY(&mca_pml_ib.tasks))) {
        mca_pml_ib_run_tasks();
    }
}

BTL_IB_INLINE void mca_pml_ib_leave(void)
{
    mca_pml_ib_settle();
    PML_IB_UNLOCK();
}

#endif
