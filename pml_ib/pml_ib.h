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

_Noreturn BTL_IB_COLD void mca_pml_ib_out_of_memory(void);
/* For a message that makes no sense. `from` is NULL if another BTL has brought it. */
BTL_IB_COLD void mca_pml_ib_reject(mca_btl_ib_endpoint_t *from, const char *what);
void mca_pml_ib_run_tasks(void);
void mca_pml_ib_copy_more(char *to, const char *from, size_t size);

BTL_IB_INLINE void *mca_pml_ib_check_allocation(void *memory)
{
    if (OPAL_UNLIKELY(NULL == memory)) {
        mca_pml_ib_out_of_memory();
    }
    return memory;
}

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

/* Most messages are a few words, for which two overlapping moves cost less than a call. */
BTL_IB_INLINE void mca_pml_ib_copy(char *to, const char *from, size_t size)
{
    if (OPAL_LIKELY(size - 8 <= 8)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size - 4 < 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size > 0) {
        mca_pml_ib_copy_more(to, from, size);
    }
}

#endif
