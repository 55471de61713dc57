#include "btl_ib/btl/btl_ib_one_sided.h"

#include "btl_ib/btl/btl_ib_error.h"

#include <time.h>

enum {
    CACHE_LINE = 64,
    CALLBACKS_PER_GROWTH = 64,
    WINDOW_TRIES = 300,
    WINDOW_PAUSE_NS = 10 * 1000 * 1000,
};

_Static_assert((int) BTL_IB_LOCAL_WRITE == MCA_BTL_REG_FLAG_LOCAL_WRITE
                   && (int) BTL_IB_REMOTE_READ == MCA_BTL_REG_FLAG_REMOTE_READ
                   && (int) BTL_IB_REMOTE_WRITE == MCA_BTL_REG_FLAG_REMOTE_WRITE
                   && (int) BTL_IB_REMOTE_ATOMIC == MCA_BTL_REG_FLAG_REMOTE_ATOMIC,
               "access flags pass unchanged");

/* Whom to tell when an operation is complete. */
typedef struct {
    opal_free_list_item_t super;
    mca_btl_ib_completion_t completion;
    mca_btl_ib_btl_endpoint_t *endpoint;
    void *local;
    mca_btl_ib_handle_t *handle;
    mca_btl_base_rdma_completion_fn_t function;
    void *context, *data;
} callback_t;

static opal_free_list_t callbacks; /* under the lock */
static atomic_bool uses_windows;

/* The handle of a local buffer that could not be pinned, which osc/rdma would try to register for
 * ever. Its data goes through the core's bounce buffer. */
static mca_btl_ib_region_t unregistered;

/* osc/rdma pins its own scratch buffer as it does a window, but tries that for ever. The pauses
 * give other transfers time to finish and free some room. */
static void limit_window_tries(bool refused)
{
    static atomic_int refusals;
    if (!refused) {
        refusals = 0;
    } else if (++refusals == WINDOW_TRIES) {
        mca_btl_ib_give_up_pinning("cannot use a window");
    } else if (refusals > 1) {
        nanosleep(&(struct timespec){.tv_nsec = WINDOW_PAUSE_NS}, NULL);
    }
}

/* NULL makes ob1 copy the message instead. */
static mca_btl_ib_handle_t *register_mem(mca_btl_base_module_t *module,
                                         mca_btl_ib_btl_endpoint_t *endpoint, void *base,
                                         size_t size, uint32_t flags)
{
    (void) module, (void) endpoint;
    mca_btl_ib_listen(); /* whoever gets this handle will connect to us */
    mca_btl_ib_region_t *region = mca_btl_ib_register(base, size, flags);
    if (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC) {
        uses_windows = true;
        limit_window_tries(NULL == region);
    }
    bool local_only = 0 == (flags & MCA_BTL_REG_FLAG_ACCESS_ANY & ~MCA_BTL_REG_FLAG_LOCAL_WRITE);
    return (mca_btl_ib_handle_t *) (NULL == region && local_only ? &unregistered : region);
}

static int deregister_mem(mca_btl_base_module_t *module, mca_btl_ib_handle_t *handle)
{
    (void) module;
    if (&unregistered != (mca_btl_ib_region_t *) handle) {
        mca_btl_ib_deregister((mca_btl_ib_region_t *) handle);
    }
    return OPAL_SUCCESS;
}

static callback_t *callback_of(mca_btl_ib_completion_t *completion)
{
    return (void *) ((char *) completion - offsetof(callback_t, completion));
}

/* Only a job under ULFM gets here. osc/rdma would take a failure for a success. ob1 is not told:
 * ULFM fails the request by itself, after which ob1 may reuse it. */
BTL_IB_COLD static void on_failure(const callback_t *callback)
{
    if (uses_windows) {
        mca_btl_ib_text_t line = {0};
        mca_btl_ib_append(&line,
                          "host %s rank %u cannot finish an RDMA operation with rank %u, which has "
                          "failed. Open MPI's windows cannot outlive a failed process.",
                          mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid,
                          mca_btl_ib_endpoint_name(mca_btl_ib_from_btl(callback->endpoint)).vpid);
        mca_btl_ib_on_fault(NULL, line.text);
    }
}

static void on_complete(mca_btl_ib_completion_t *completion)
{
    callback_t *callback = callback_of(completion);
    if (!mca_btl_ib_finalizing) {
        BTL_IB_UNLOCK();
        if (OPAL_UNLIKELY(completion->failed)) {
            on_failure(callback);
        } else {
            callback->function(&mca_btl_ib_module, callback->endpoint, callback->local,
                               callback->handle, callback->context, callback->data, OPAL_SUCCESS);
        }
        BTL_IB_LOCK();
    }
    opal_free_list_return_st(&callbacks, &callback->super);
}

/* Takes the lock if it succeeds. */
BTL_IB_INLINE bool begin(mca_btl_ib_operation_t *operation, mca_btl_ib_btl_endpoint_t *endpoint,
                         void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                         mca_btl_ib_handle_t *remote_handle,
                         mca_btl_base_rdma_completion_fn_t function, void *context, void *data)
{
    BTL_IB_LOCK();
    callback_t *callback = (callback_t *) opal_free_list_get_st(&callbacks);
    if (OPAL_UNLIKELY(NULL == callback)) {
        BTL_IB_UNLOCK();
        return false;
    }
    callback->endpoint = endpoint;
    callback->local = local;
    callback->handle = local_handle;
    callback->function = function;
    callback->context = context;
    callback->data = data;
    const mca_btl_ib_region_t *region = (mca_btl_ib_region_t *) local_handle;
    *operation = (mca_btl_ib_operation_t){.endpoint = mca_btl_ib_from_btl(endpoint),
                                          .local = local,
                                          .region = &unregistered != region ? region : NULL,
                                          .remote = mca_btl_ib_remote_address(remote),
                                          .keys = (mca_btl_ib_keys_t *) remote_handle,
                                          .completion = &callback->completion};
    return true;
}

static int put(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_ib_handle_t *local_handle,
               mca_btl_ib_handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void) module, (void) flags, (void) order;
    mca_btl_ib_operation_t operation;
    if (!begin(&operation, endpoint, local, remote, local_handle, remote_handle, callback, context,
               data)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    mca_btl_ib_put(&operation, size);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

static int get(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint, void *local,
               uint64_t remote, mca_btl_ib_handle_t *local_handle,
               mca_btl_ib_handle_t *remote_handle, size_t size, int flags, int order,
               mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void) module, (void) flags, (void) order;
    mca_btl_ib_operation_t operation;
    if (!begin(&operation, endpoint, local, remote, local_handle, remote_handle, callback, context,
               data)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    mca_btl_ib_get(&operation, size);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

/* osc/rdma does a refused atomic under a lock instead, but tries for ever after any other error. It
 * gives no handle for memory that it can reach itself. */
static bool is_supported(uint64_t remote, const mca_btl_ib_handle_t *remote_handle, int flags)
{
    return NULL != remote_handle && 0 == remote % sizeof(uint64_t) && 0 == flags;
}

static int atomic_fop(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                      void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                      mca_btl_ib_handle_t *remote_handle, mca_btl_base_atomic_op_t op,
                      uint64_t operand, int flags, int order,
                      mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void) module, (void) order;
    mca_btl_ib_operation_t operation;
    if (MCA_BTL_ATOMIC_ADD != op || !is_supported(remote, remote_handle, flags)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    if (!begin(&operation, endpoint, local, remote, local_handle, remote_handle, callback, context,
               data)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    mca_btl_ib_fetch_add(&operation, operand);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

/* Without this, osc/rdma fetches into its own buffer to release a lock. It does so in the callback
 * of an accumulate that still holds that buffer, and if the buffer is full it waits for ever. */
static int atomic_op(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                     uint64_t remote, mca_btl_ib_handle_t *remote_handle,
                     mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                     mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return atomic_fop(module, endpoint, NULL, remote, NULL, remote_handle, op, operand, flags,
                      order, callback, context, data);
}

static int atomic_cswap(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                        void *local, uint64_t remote, mca_btl_ib_handle_t *local_handle,
                        mca_btl_ib_handle_t *remote_handle, uint64_t compare, uint64_t value,
                        int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                        void *context, void *data)
{
    (void) module, (void) order;
    mca_btl_ib_operation_t operation;
    if (!is_supported(remote, remote_handle, flags)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    if (!begin(&operation, endpoint, local, remote, local_handle, remote_handle, callback, context,
               data)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    mca_btl_ib_compare_swap(&operation, compare, value);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

void mca_btl_ib_one_sided_describe(mca_btl_base_module_t *module)
{
    module->btl_registration_handle_size = sizeof(mca_btl_ib_keys_t);
    module->btl_register_mem = register_mem;
    module->btl_deregister_mem = deregister_mem;
    module->btl_put = put;
    module->btl_get = get;
    module->btl_atomic_op = atomic_op;
    module->btl_atomic_fop = atomic_fop;
    module->btl_atomic_cswap = atomic_cswap;
}

static int prepare_callback(opal_free_list_item_t *item, void *unused)
{
    (void) unused;
    ((callback_t *) item)->completion = (mca_btl_ib_completion_t){.done = on_complete};
    return OPAL_SUCCESS;
}

void mca_btl_ib_one_sided_open(void)
{
    OBJ_CONSTRUCT(&callbacks, opal_free_list_t);
    /* Empty, so it cannot fail. */
    (void) opal_free_list_init(&callbacks, sizeof(callback_t), CACHE_LINE,
                               OBJ_CLASS(opal_free_list_item_t), 0, 0, 0, -1, CALLBACKS_PER_GROWTH,
                               NULL, 0, NULL, prepare_callback, NULL);
}

void mca_btl_ib_one_sided_close(void)
{
    OBJ_DESTRUCT(&callbacks);
}
