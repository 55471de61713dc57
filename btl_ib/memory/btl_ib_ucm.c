/* UCX's libucm patches munmap, sbrk and their kin, as Open MPI does, and only the last patch runs.
 * It is in the process whenever a UCX component is, even an unused one. A cache that trusts the
 * hooks must hear from it too, or it would keep registrations of pages that are gone. */
#include "btl_ib/memory/btl_ib_hooks.h"

#include "btl_ib/memory/btl_ib_changes.h"

#include <dlfcn.h>
#include <link.h>
#include <stddef.h>

/* From UCX's public ucm.h, which a host with the library may lack. The same since UCX 1.4. */
enum {
    VM_UNMAPPED = 1 << 17,
    NO_INSTALL = 1 << 24,
};

typedef struct {
    void *address;
    size_t size;
} unmapped_t;

typedef void handler_t(int type, unmapped_t *event, void *argument);
typedef void set_handler_t(int events, int priority, handler_t *handler, void *argument);
typedef void unset_handler_t(int events, handler_t *handler, void *argument);

static void *library;
static unsigned long long loads;

static void on_unmapped(int type, unmapped_t *event, void *argument)
{
    (void) type, (void) argument;
    mca_btl_ib_changes_add((uintptr_t) event->address, (uintptr_t) event->address + event->size);
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *count)
{
    (void) size;
    *(unsigned long long *) count = info->dlpi_adds;
    return 1; /* every library has the same count */
}

void mca_btl_ib_ucm_subscribe(void)
{
    if (NULL != library) {
        return;
    }
    /* A dlopen that fails searches the disk, so it is tried only when something new has loaded. */
    unsigned long long before = loads;
    dl_iterate_phdr(count_loads, &loads);
    library = before != loads ? dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (NULL == library) {
        return;
    }
    /* It declines when its events are off, and then it has patched nothing. */
    set_handler_t *set = (set_handler_t *) dlsym(library, "ucm_set_event_handler");
    set(VM_UNMAPPED | NO_INSTALL, 0, on_unmapped, NULL);
    mca_btl_ib_changes_add(0, UINTPTR_MAX); /* any page may have changed unheard until now */
}

void mca_btl_ib_ucm_unsubscribe(void)
{
    if (NULL != library) {
        unset_handler_t *unset = (unset_handler_t *) dlsym(library, "ucm_unset_event_handler");
        unset(VM_UNMAPPED, on_unmapped, NULL);
        dlclose(library);
    }
    library = NULL;
    loads = 0;
}
