#include "opal_config.h"

#include "btl_ib/memory/btl_ib_hooks.h"

#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/memory/btl_ib_changes.h"

#include "opal/mca/base/mca_base_vari.h"
#include "opal/mca/memory/base/base.h"
#include "opal/memoryhooks/memory.h"

#include <stdlib.h>

/* Other components overwrite the variable's value, so the user's own text is read again. */
mca_btl_ib_cache_mode_t mca_btl_ib_cache_mode(void)
{
    const mca_base_var_t *variable;
    if (OPAL_SUCCESS
        != mca_base_var_get(mca_base_var_find("ompi", "mpi", NULL, "leave_pinned"), &variable)) {
        return BTL_IB_CACHE_MONITORED;
    }
    const char *text = NULL;
    if (MCA_BASE_VAR_SOURCE_ENV == variable->mbv_source) {
        text = getenv("OMPI_MCA_mpi_leave_pinned");
        text = NULL != text ? text : getenv("OMPI_MCA_opal_leave_pinned");
    } else if (NULL != variable->mbv_file_value) {
        text = ((const mca_base_var_file_value_t *) variable->mbv_file_value)->mbvfv_value;
    }
    int value = -1;
    if (NULL != text) {
        variable->mbv_enumerator->value_from_string(variable->mbv_enumerator, text, &value);
    }
    if (value < 0) {
        return BTL_IB_CACHE_MONITORED;
    }
    return 0 == value ? BTL_IB_CACHE_OFF : BTL_IB_CACHE_HOOKED;
}

static void on_release(void *base, size_t size, void *unused, bool from_allocator)
{
    (void) unused, (void) from_allocator;
    mca_btl_ib_changes_add((uintptr_t) base, (uintptr_t) base + size);
}

bool mca_btl_ib_hooks_install(void)
{
#ifdef __i386__
    /* Open MPI's mmap hook makes a system call that takes other arguments here, and always fails.
     */
    const bool broken = true;
#else
    const bool broken = false;
#endif
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    if (broken || OPAL_SUCCESS != mca_base_framework_open(&opal_memory_base_framework, 0)) {
        return false;
    }
    if (needed != (opal_mem_hooks_support_level() & needed)
        || OPAL_SUCCESS != opal_mem_hooks_register_release(on_release, NULL)) {
        mca_base_framework_close(&opal_memory_base_framework);
        return false;
    }
    return true;
}

void mca_btl_ib_hooks_remove(void)
{
    mca_btl_ib_ucm_unsubscribe();
    opal_mem_hooks_unregister_release(on_release);
    mca_base_framework_close(&opal_memory_base_framework);
}
