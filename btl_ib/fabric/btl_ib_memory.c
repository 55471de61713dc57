#include "btl_ib/fabric/btl_ib_memory.h"

#include "btl_ib/fabric/btl_ib_pinning.h"

#include <errno.h>

/* Free lists ask for every access; this flag tells their registrations apart. RESV0 is grdma's. */
#define OWN_BUFFERS MCA_RCACHE_FLAGS_MOD_RESV2
#define STAGE       MCA_RCACHE_FLAGS_MOD_RESV1

typedef LIST_HEAD(, mca_btl_ib_registration) registrations_t;

static struct {
    mca_rcache_base_module_t *cache;
    /* The cache can evict an entry that another thread has just found, so we take turns. */
    opal_mutex_t lock;
    registrations_t windows, others;
    bool relaxed_ordering;
    bool opened_before, told_of_limit;
    size_t refused_window; /* its size, until another window is pinned */
} memory;

static bool is_window(const mca_rcache_base_registration_t *entry)
{
    return !(entry->flags & OWN_BUFFERS) && (entry->access_flags & MCA_RCACHE_ACCESS_REMOTE_ATOMIC);
}

static int verbs_access(const mca_rcache_base_registration_t *entry,
                        const mca_btl_ib_device_t *device)
{
    if (entry->flags & OWN_BUFFERS) {
        return IBV_ACCESS_LOCAL_WRITE;
    }
    int access = 0;
    if (entry->access_flags & MCA_RCACHE_ACCESS_REMOTE_READ) {
        access |= IBV_ACCESS_REMOTE_READ;
    }
    if (entry->access_flags & MCA_RCACHE_ACCESS_LOCAL_WRITE) {
        /* On iWARP the answer to a read arrives as a remote write. */
        access |= IBV_ACCESS_LOCAL_WRITE | (device->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
    }
    if (entry->access_flags & MCA_RCACHE_ACCESS_REMOTE_WRITE) {
        access |= IBV_ACCESS_REMOTE_WRITE;
    }
    if (is_window(entry)) {
        return access | (mca_btl_ib_has_atomics(device) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    }
    return access | (memory.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
}

static void unpin_first(mca_btl_ib_registration_t *registration, int count)
{
    for (int i = 0; i < count; ++i) {
        mca_btl_ib_unpin(registration->mrs[i]);
    }
}

/* OPAL_ERR_OUT_OF_RESOURCE makes the cache evict and call again. */
static int pin_everywhere(void *unused, void *base, size_t size,
                          mca_rcache_base_registration_t *entry)
{
    (void) unused;
    mca_btl_ib_registration_t *registration = (mca_btl_ib_registration_t *) entry;
    int count = mca_btl_ib_fabric.device_count;
    /* A message can be copied instead; windows and our own buffers have no such way out. */
    if (!(entry->flags & (OWN_BUFFERS | STAGE)) && !is_window(entry)
        && !mca_btl_ib_may_pin((uint64_t) size * count)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    registration->handle = (mca_btl_base_registration_handle_t){{0}};
    registration->mapping = BTL_IB_MAPPING_UNKNOWN;
    for (int i = 0; i < count; ++i) {
        mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        struct ibv_mr *mr = mca_btl_ib_pin(device, base, size, verbs_access(entry, device));
        if (NULL == mr) {
            int rc = ENOMEM == errno || EAGAIN == errno ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
            unpin_first(registration, i);
            return rc;
        }
        registration->mrs[i] = mr;
        registration->lkeys[i] = mr->lkey;
        registration->handle.rkeys[i] = mr->rkey;
    }
    registrations_t *list = is_window(entry) ? &memory.windows : &memory.others;
    LIST_INSERT_HEAD(list, registration, link);
    return OPAL_SUCCESS;
}

static int unpin_everywhere(void *unused, mca_rcache_base_registration_t *entry)
{
    (void) unused;
    mca_btl_ib_registration_t *registration = (mca_btl_ib_registration_t *) entry;
    LIST_REMOVE(registration, link);
    unpin_first(registration, mca_btl_ib_fabric.device_count);
    return OPAL_SUCCESS;
}

/* Without it, an adapter on an AMD EPYC writes to memory at a fraction of its link's speed. */
static bool platform_needs_relaxed_ordering(void)
{
#if defined(__x86_64__) || defined(__i386__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

bool mca_btl_ib_memory_open(void)
{
    mca_rcache_base_resources_t resources = {.cache_name = "btl_ib",
                                             .sizeof_reg = sizeof(mca_btl_ib_registration_t),
                                             .register_mem = pin_everywhere,
                                             .deregister_mem = unpin_everywhere};
    mca_btl_ib_avoid_broken_memory_hooks();
    mca_btl_ib_renew_memory_hooks(!memory.opened_before);
    memory.opened_before = true;
    memory.cache = mca_rcache_base_module_create("grdma", NULL, &resources);
    if (NULL == memory.cache) {
        return false;
    }
    OBJ_CONSTRUCT(&memory.lock, opal_mutex_t);
    int wanted = mca_btl_ib_settings.relaxed_ordering;
    memory.relaxed_ordering = BTL_IB_AUTO == wanted ? platform_needs_relaxed_ordering() : wanted;
    mca_btl_ib_explain("relaxed ordering is %s: %s", memory.relaxed_ordering ? "on" : "off",
                       BTL_IB_AUTO == wanted ? "the default for this processor"
                                             : "set by btl_ib_relaxed_ordering");
    return true;
}

/* The cache would leave pinned what an unfinished transfer or an unfreed window still holds. */
static void let_go(registrations_t *list)
{
    mca_btl_ib_registration_t *next = LIST_FIRST(list);
    while (NULL != next) {
        mca_rcache_base_registration_t *entry = &next->base;
        next = LIST_NEXT(next, link);
        for (int holders = entry->ref_count; holders > 0; --holders) {
            memory.cache->rcache_deregister(memory.cache, entry);
        }
    }
}

void mca_btl_ib_memory_close(void)
{
    mca_btl_ib_ucm_unsubscribe();
    let_go(&memory.windows);
    let_go(&memory.others);
    mca_rcache_base_module_destroy(memory.cache);
    OBJ_DESTRUCT(&memory.lock);
}

/* A window that cannot be pinned is an error, which deserves its reason unless it is a retry. */
BTL_IB_COLD static void tell_of_limit(size_t size, bool window)
{
    if (window ? size == memory.refused_window : memory.told_of_limit) {
        return;
    }
    mca_btl_ib_text_t advice = {0};
    mca_btl_ib_append_limit_advice(&advice);
    if (window) {
        memory.refused_window = size;
        mca_btl_ib_say("host %s rank %u: cannot pin %zu KiB for a window%s. %s", mca_btl_ib_host(),
                       OPAL_PROC_MY_NAME.vpid, (size + 1023) >> 10,
                       mca_btl_ib_fabric.device_count > 1 ? " once for each adapter" : "",
                       advice.text);
        return;
    }
    memory.told_of_limit = true;
    mca_btl_ib_say_once_per_host(
        "cannot pin the buffers of some messages, so they are copied, which costs speed. %s",
        advice.text);
}

mca_btl_base_registration_handle_t *mca_btl_ib_register(void *base, size_t size, uint32_t flags)
{
    int32_t access = (int32_t) (flags & MCA_RCACHE_ACCESS_ANY);
    if (access & (MCA_RCACHE_ACCESS_REMOTE_WRITE | MCA_RCACHE_ACCESS_REMOTE_ATOMIC)) {
        /* Verbs demands the first, and the read that confirms a put needs the second. */
        access |= MCA_RCACHE_ACCESS_LOCAL_WRITE | MCA_RCACHE_ACCESS_REMOTE_READ;
    }
    bool window = access & MCA_RCACHE_ACCESS_REMOTE_ATOMIC;
    mca_rcache_base_registration_t *entry = NULL;
    OPAL_THREAD_LOCK(&memory.lock);
    if ((1 == opal_leave_pinned || opal_leave_pinned_pipeline) && mca_btl_ib_ucm_subscribe()) {
        while (memory.cache->rcache_evict(memory.cache)) {
        }
    }
    /* What can never fit must not empty the cache on its way to failing. */
    int rc = (uint64_t) size * mca_btl_ib_fabric.device_count
                     > (window ? mca_btl_ib_pinning_limit() : mca_btl_ib_pinning_allowance())
                 ? OPAL_ERR_OUT_OF_RESOURCE
                 : memory.cache->rcache_register(memory.cache, base, size, 0, access, &entry);
    if (OPAL_UNLIKELY(OPAL_ERR_OUT_OF_RESOURCE == rc)) {
        tell_of_limit(size, window);
    } else if (window) {
        memory.refused_window = 0;
    }
    OPAL_THREAD_UNLOCK(&memory.lock);
    return OPAL_SUCCESS == rc ? &((mca_btl_ib_registration_t *) entry)->handle : NULL;
}

mca_btl_base_registration_handle_t *mca_btl_ib_register_stage(void *base, size_t size)
{
    mca_rcache_base_registration_t *entry = NULL;
    OPAL_THREAD_LOCK(&memory.lock);
    int rc = memory.cache->rcache_register(memory.cache, base, size,
                                           STAGE | MCA_RCACHE_FLAGS_CACHE_BYPASS,
                                           MCA_RCACHE_ACCESS_LOCAL_WRITE, &entry);
    OPAL_THREAD_UNLOCK(&memory.lock);
    return OPAL_SUCCESS == rc ? &((mca_btl_ib_registration_t *) entry)->handle : NULL;
}

void mca_btl_ib_deregister(mca_btl_base_registration_handle_t *handle)
{
    OPAL_THREAD_LOCK(&memory.lock);
    memory.cache->rcache_deregister(memory.cache, &mca_btl_ib_registration_of(handle)->base);
    OPAL_THREAD_UNLOCK(&memory.lock);
}

/* Registrations end on page boundaries, so an aligned word that starts inside is inside. */
static bool holds_word(const mca_btl_ib_registration_t *window, uint64_t address)
{
    return window->base.ref_count > 0 && 0 == address % 8
           && (uintptr_t) window->base.base <= address && address <= (uintptr_t) window->base.bound;
}

mca_btl_ib_registration_t *mca_btl_ib_memory_hold_window_at(uint64_t address)
{
    OPAL_THREAD_LOCK(&memory.lock);
    mca_btl_ib_registration_t *window = LIST_FIRST(&memory.windows);
    while (NULL != window && !holds_word(window, address)) {
        window = LIST_NEXT(window, link);
    }
    if (NULL != window) {
        opal_atomic_add_fetch_32(&window->base.ref_count, 1);
    }
    OPAL_THREAD_UNLOCK(&memory.lock);
    return window;
}

bool mca_btl_ib_memory_allows_atomic(const mca_btl_base_registration_handle_t *handle,
                                     uint64_t address)
{
    OPAL_THREAD_LOCK(&memory.lock);
    const mca_btl_ib_registration_t *window = LIST_FIRST(&memory.windows);
    while (NULL != window && 0 != memcmp(&window->handle, handle, sizeof(*handle))) {
        window = LIST_NEXT(window, link);
    }
    bool allowed = NULL != window && holds_word(window, address);
    OPAL_THREAD_UNLOCK(&memory.lock);
    return allowed;
}

void mca_btl_ib_memory_trim(void)
{
    if (!mca_btl_ib_may_pin(0)) {
        OPAL_THREAD_LOCK(&memory.lock);
        while (!mca_btl_ib_may_pin(0) && memory.cache->rcache_evict(memory.cache)) {
        }
        OPAL_THREAD_UNLOCK(&memory.lock);
    }
}

void mca_btl_ib_memory_back_list(opal_free_list_t *list)
{
    list->fl_rcache = memory.cache;
    list->fl_rcache_reg_flags |= OWN_BUFFERS | MCA_RCACHE_FLAGS_CACHE_BYPASS;
}

opal_free_list_item_t *mca_btl_ib_memory_grow_list(opal_free_list_t *list)
{
    OPAL_THREAD_LOCK(&memory.lock);
    opal_free_list_item_t *item = opal_free_list_get_st(list);
    OPAL_THREAD_UNLOCK(&memory.lock);
    return item;
}
