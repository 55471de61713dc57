/* Up to Open MPI 4.1.4, osc/rdma deadlocks at the first access to a dynamic window on another
 * host: it takes the lock on the target's list of regions exclusively, and then spins for a shared
 * hold on the same lock (Open MPI's pull request 10518 cured it). These entries stand in front
 * of the atomics, and let a thread in once it is plainly spinning on a lock that it holds itself.
 */
#include "btl_ib/btl/btl_ib_osc_rdma.h"

#define EXCLUSIVE (UINT64_C(1) << 63)

/* Refusals, with nothing between them but backing off, that mark a thread as spinning. */
enum {
    FUTILE_TRIES = 4
};

/* The last lock that this thread tried to take. It waits for that result and for each try's. */
typedef struct {
    mca_btl_ib_btl_endpoint_t *endpoint;
    uint64_t address;
    atomic_bool held;
    unsigned releases;
    int steps; /* each try adds 1 to the word, and each backing off takes it away again */
    _Atomic mca_btl_base_rdma_completion_fn_t callback;
} lock_t;

static _Thread_local lock_t last;
static mca_btl_base_module_t next; /* the entries that these stand in front of */

/* Another thread may release a lock, so releases are counted for all, by a hash of the lock. */
static atomic_uint *releases_of(const mca_btl_ib_btl_endpoint_t *endpoint, uint64_t address)
{
    static atomic_uint counts[1021];
    return &counts[((uintptr_t) endpoint ^ address) % 1021];
}

static void on_swapped(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                       void *found, mca_btl_ib_handle_t *handle, void *context, void *data,
                       int status)
{
    lock_t *lock = data;
    mca_btl_base_rdma_completion_fn_t callback = lock->callback;
    lock->held = 0 == *(uint64_t *) found;
    callback(module, endpoint, found, handle, context, NULL, status);
}

static void on_admitted(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                        void *found, mca_btl_ib_handle_t *handle, void *context, void *data,
                        int status)
{
    lock_t *lock = data;
    *(uint64_t *) found &= ~EXCLUSIVE;
    lock->callback(module, endpoint, found, handle, context, NULL, status);
}

static int cswap(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint, void *local,
                 uint64_t remote, mca_btl_ib_handle_t *local_handle,
                 mca_btl_ib_handle_t *remote_handle, uint64_t compare, uint64_t value, int flags,
                 int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    last.held = false;
    if (0 == compare && EXCLUSIVE == value && NULL == data) {
        last.endpoint = endpoint;
        last.address = remote;
        last.steps = 0;
        last.releases = *releases_of(endpoint, remote);
        last.callback = callback;
        callback = on_swapped;
        data = &last;
    }
    return next.btl_atomic_cswap(module, endpoint, local, remote, local_handle, remote_handle,
                                 compare, value, flags, order, callback, context, data);
}

/* Follows the additions to a held lock. True for the try that is to be let in. */
static bool ends_spin(const mca_btl_ib_btl_endpoint_t *endpoint, uint64_t remote, uint64_t operand,
                      bool fetching, mca_btl_base_rdma_completion_fn_t callback, const void *data)
{
    if (!last.held || endpoint != last.endpoint || remote != last.address) {
        return false;
    }
    bool trying = 0 == last.steps % 2;
    bool in_step = trying == fetching && (trying ? 1 : (uint64_t) -1) == operand
                   && callback == last.callback && NULL == data
                   && last.releases == *releases_of(endpoint, remote);
    bool futile = in_step && 2 * FUTILE_TRIES == last.steps++;
    last.held = in_step && !futile;
    return futile;
}

/* Backing off and unlocking come this way. */
static int add(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint, uint64_t remote,
               mca_btl_ib_handle_t *remote_handle, mca_btl_base_atomic_op_t op, uint64_t operand,
               int flags, int order, mca_btl_base_rdma_completion_fn_t callback, void *context,
               void *data)
{
    int rc = next.btl_atomic_op(module, endpoint, remote, remote_handle, op, operand, flags, order,
                                callback, context, data);
    if (OPAL_ERR_OUT_OF_RESOURCE != rc) {
        *releases_of(endpoint, remote) += EXCLUSIVE == operand;
        (void) ends_spin(endpoint, remote, operand, false, callback, data);
    }
    return rc;
}

static int fop(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_ib_handle_t *local_handle,
               mca_btl_ib_handle_t *remote_handle, mca_btl_base_atomic_op_t op, uint64_t operand,
               int flags, int order, mca_btl_base_rdma_completion_fn_t callback, void *context,
               void *data)
{
    if (ends_spin(endpoint, remote, operand, true, callback, data)) {
        callback = on_admitted;
        data = &last;
    }
    return next.btl_atomic_fop(module, endpoint, local, remote, local_handle, remote_handle, op,
                               operand, flags, order, callback, context, data);
}

void mca_btl_ib_admit_to_own_lock(mca_btl_base_module_t *module)
{
    next = *module;
    module->btl_atomic_cswap = cswap;
    module->btl_atomic_op = add;
    module->btl_atomic_fop = fop;
}
