/* Open MPI loads any component into any of its builds, though their structs differ. So each of ours
 * compares its headers with the loaded libopen-pal before it touches one. configure does too. */
#ifndef MCA_BTL_IB_ABI_H
#define MCA_BTL_IB_ABI_H

#include "opal_config.h"

#include "opal/class/opal_bitmap.h"
#include "opal/class/opal_free_list.h"
#include "opal/class/opal_hash_table.h"
#include "opal/class/opal_pointer_array.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal.h"
#include "opal/runtime/opal_params.h"
#include "opal/util/proc.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One thing that both the headers and the library know. A list ends with an entry without a name.
 */
typedef struct {
    const char *name;
    bool agrees;
} mca_btl_ib_abi_fact_t;

/* A variable's size is in the library's symbol table, unless that library is linked statically. */
static inline bool mca_btl_ib_abi_has_size(const void *variable, const char *name, size_t size)
{
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    return 0 == dladdr1(variable, &place, (void **) &symbol, RTLD_DL_SYMENT) || NULL == symbol
           || 0 != strcmp(place.dli_sname, name) || size == symbol->st_size;
}

#define BTL_IB_ABI_CLASS(type)                                                                     \
    {                                                                                              \
#        type, sizeof(type) == OBJ_CLASS(type)->cls_sizeof                                         \
    }
#define BTL_IB_ABI_VARIABLE(name)                                                                  \
    {                                                                                              \
#        name, mca_btl_ib_abi_has_size(&(name), #        name, sizeof(name))                       \
    }

static inline const char *mca_btl_ib_abi_first_difference(const mca_btl_ib_abi_fact_t *fact)
{
    while (NULL != fact->name && fact->agrees) {
        ++fact;
    }
    return fact->name;
}

/* A packager may have replaced the version string; what does not parse passes. */
static inline bool mca_btl_ib_abi_is_our_series(void)
{
    char *end;
    long major = strtol(opal_version_string, &end, 10);
    return end == opal_version_string || '.' != *end
           || (OPAL_MAJOR_VERSION == major && OPAL_MINOR_VERSION == strtol(end + 1, NULL, 10));
}

/* Names what differs, or returns NULL. */
static inline const char *mca_btl_ib_abi_opal_difference(void)
{
    const mca_btl_ib_abi_fact_t facts[]
        = {{"opal_version_string", mca_btl_ib_abi_is_our_series()},
           /* From 5.0 on this moves fields of a BTL's module, and changes the size of no class. */
           {"opal_built_with_cuda_support", OPAL_CUDA_SUPPORT == opal_built_with_cuda_support},
           BTL_IB_ABI_CLASS(opal_object_t),
           BTL_IB_ABI_CLASS(opal_list_t),
           BTL_IB_ABI_CLASS(opal_mutex_t),
           BTL_IB_ABI_CLASS(opal_bitmap_t),
           BTL_IB_ABI_CLASS(opal_hash_table_t),
           BTL_IB_ABI_CLASS(opal_pointer_array_t),
           BTL_IB_ABI_CLASS(opal_free_list_t),
           BTL_IB_ABI_CLASS(opal_free_list_item_t),
           BTL_IB_ABI_CLASS(opal_datatype_t),
           BTL_IB_ABI_CLASS(opal_convertor_t),
           BTL_IB_ABI_CLASS(opal_proc_t),
           BTL_IB_ABI_CLASS(mca_btl_base_descriptor_t),
           BTL_IB_ABI_CLASS(mca_btl_base_selected_module_t),
           BTL_IB_ABI_VARIABLE(opal_process_info),
           BTL_IB_ABI_VARIABLE(opal_btl_base_framework),
           BTL_IB_ABI_VARIABLE(mca_btl_base_active_message_trigger),
           {0}};
    return mca_btl_ib_abi_first_difference(facts);
}

/* One line for each host. OPAL's own record of the rank is among what cannot be trusted. */
static inline void mca_btl_ib_abi_decline(const char *file, const char *difference)
{
    const char *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    local_rank = NULL != local_rank ? local_rank : getenv("SLURM_LOCALID");
    if (NULL != local_rank && 0 != strcmp(local_rank, "0")) {
        return;
    }
    if (!mca_btl_ib_abi_is_our_series()) {
        dprintf(STDERR_FILENO,
                "btl/ib: this %s was built for Open MPI %d.%d and cannot run in %s; build it "
                "again against this Open MPI\n",
                file, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, opal_version_string);
    } else {
        dprintf(STDERR_FILENO,
                "btl/ib: this %s was built for an Open MPI %d.%d with other configure options (%s "
                "differs); build it again against this Open MPI\n",
                file, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, difference);
    }
}

#endif
