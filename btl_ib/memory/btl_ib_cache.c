#include "btl_ib/memory/btl_ib_cache.h"

#include "btl_ib/memory/btl_ib_changes.h"
#include "btl_ib/memory/btl_ib_hooks.h"
#include "btl_ib/memory/btl_ib_intervals.h"
#include "btl_ib/memory/btl_ib_monitor.h"
#include "btl_ib/memory/btl_ib_shortage.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    ACCESS_SETS = BTL_IB_REMOTE_ATOMIC, /* of transfers: a window is never cached */
    /* Marks a window that messages can serve instead, so that it keeps to a message's budget. */
    OPTIONAL_WINDOW = BTL_IB_REMOTE_ATOMIC << 1,
    /* Each put to a relaxed window costs a read, which only large puts make up for. */
    SMALLEST_RELAXED_WINDOW = 1 << 20,
};

typedef struct entry {
    mca_btl_ib_region_t region;
    mca_btl_ib_interval_t pages;
    uintptr_t *mapping_ends; /* the monitor's */
    TAILQ_ENTRY(entry) link;
    unsigned access, holders;
    bool cached; /* lookups find it, and it stays pinned when idle */
    struct ibv_mr *mrs[BTL_IB_MAX_PORTS];
} entry_t;

typedef TAILQ_HEAD(, entry) entries_t;

/* `pinning` is held from asking the budget until the pages are pinned, which is slow. `lock` covers
 * the lists and trees, so hits never wait for that. Whoever needs both takes `pinning` first. */
static pthread_mutex_t pinning = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    mca_btl_ib_cache_mode_t mode;
    bool monitor_started, told_of_unwatched;
    mca_btl_ib_interval_t *cached[ACCESS_SETS];
    entries_t idle; /* the one used longest ago is first */
    entries_t transfers, windows;
    unsigned long unpinned;
    uintptr_t page_mask;
    bool relaxed_ordering;
    bool told_of_limit;    /* under `pinning`, like the next */
    size_t refused_window; /* its size, until another window is pinned */
} cache;

static entry_t *entry_of(mca_btl_ib_interval_t *pages)
{
    return NULL == pages ? NULL : (entry_t *) ((char *) pages - offsetof(entry_t, pages));
}

static bool is_window(unsigned access)
{
    return access & BTL_IB_REMOTE_ATOMIC;
}

static bool is_transfer(unsigned access)
{
    return access < ACCESS_SETS;
}

static entries_t *held_list(const entry_t *entry)
{
    return is_window(entry->access) ? &cache.windows : &cache.transfers;
}

static int verbs_access(unsigned wanted, const mca_btl_ib_device_t *device)
{
    int access = 0;
    if (wanted & BTL_IB_REMOTE_READ) {
        access |= IBV_ACCESS_REMOTE_READ;
    }
    if (wanted & BTL_IB_LOCAL_WRITE) {
        /* On iWARP the answer to a read arrives as a remote write. */
        access |= IBV_ACCESS_LOCAL_WRITE | (device->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
    }
    if (wanted & BTL_IB_REMOTE_WRITE) {
        access |= IBV_ACCESS_REMOTE_WRITE;
    }
    if (is_window(wanted)) {
        return access | (mca_btl_ib_has_atomics(device) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    }
    return access
           | (is_transfer(wanted) && cache.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
}

static void unpin_first(entry_t *entry, int count)
{
    for (int i = 0; i < count; ++i) {
        if (NULL != entry->mrs[i]) {
            mca_btl_ib_unpin(entry->mrs[i]);
        }
    }
}

/* Returns an error number. */
static int pin(entry_t *entry)
{
    size_t size = entry->pages.end - entry->pages.start;
    /* A message can be copied instead; a window has no such way out. */
    if (!is_window(entry->access)
        && !mca_btl_ib_may_pin((uint64_t) size * mca_btl_ib_active_devices())) {
        return ENOMEM;
    }
    bool relaxed_window = cache.relaxed_ordering && (entry->access & OPTIONAL_WINDOW)
                          && size >= SMALLEST_RELAXED_WINDOW;
    entry->region.keys.confirm_puts = relaxed_window || mca_btl_ib_active_devices() > 1;
    memset(entry->region.keys.rkeys, 0xff, sizeof(entry->region.keys.rkeys));
    memset(entry->region.lkeys, 0xff, sizeof(entry->region.lkeys));
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        if (entry->region.keys.on_anchor ? mca_btl_ib_fabric.anchor != i
                                         : !mca_btl_ib_has_keys(device)) {
            entry->mrs[i] = NULL;
            continue;
        }
        int access = verbs_access(entry->access, device)
                     | (relaxed_window ? IBV_ACCESS_RELAXED_ORDERING : 0);
        struct ibv_mr *mr = mca_btl_ib_pin(device, (void *) entry->pages.start, size, access);
        if (NULL == mr) {
            int error = EAGAIN == errno ? ENOMEM : errno;
            unpin_first(entry, i);
            return error;
        }
        entry->mrs[i] = mr;
        entry->region.lkeys[i] = mr->lkey;
        entry->region.keys.rkeys[device->key] = mr->rkey;
        entry->region.keys.confirm_puts |= device->relaxed_only;
    }
    return 0;
}

static void destroy(entries_t *list, entry_t *entry)
{
    TAILQ_REMOVE(list, entry, link);
    unpin_first(entry, mca_btl_ib_fabric.device_count);
    free(entry->mapping_ends);
    free(entry);
    ++cache.unpinned;
}

/* Whoever holds the entry keeps it: the pages that they use may well be unchanged. */
static void uncache(entry_t *entry)
{
    mca_btl_ib_intervals_remove(&cache.cached[entry->access], &entry->pages);
    entry->cached = false;
    if (0 == entry->holders) {
        destroy(&cache.idle, entry);
    }
}

static void uncache_range(uintptr_t start, uintptr_t end)
{
    for (unsigned set = 0; set < ACCESS_SETS; ++set) {
        mca_btl_ib_interval_t *pages;
        while (NULL != (pages = mca_btl_ib_intervals_overlapping(cache.cached[set], start, end))) {
            uncache(entry_of(pages));
        }
    }
}

static bool uncache_changed(void)
{
    bool pending = mca_btl_ib_changes_pending();
    if (OPAL_UNLIKELY(pending)) {
        mca_btl_ib_changes_take(uncache_range);
    }
    return pending;
}

static entry_t *find(uintptr_t start, uintptr_t end, unsigned access)
{
    /* Goes through the sets that include `access`. */
    for (unsigned set = access; set < ACCESS_SETS; set = (set + 1) | access) {
        mca_btl_ib_interval_t *pages = mca_btl_ib_intervals_covering(cache.cached[set], start, end);
        if (NULL != pages) {
            return entry_of(pages);
        }
    }
    return NULL;
}

static entry_t *find_unchanged(uintptr_t start, uintptr_t end, unsigned access)
{
    entry_t *entry;
    while (NULL != (entry = find(start, end, access))) {
        if (cache.monitor_started
            && !mca_btl_ib_monitor_confirm(entry->pages.start, entry->pages.end,
                                           entry->mapping_ends)) {
            uncache(entry);
        } else if (!uncache_changed() || entry == find(start, end, access)) {
            break;
        }
    }
    return entry;
}

static entry_t *hold_cached(uintptr_t start, uintptr_t end, unsigned access)
{
    pthread_mutex_lock(&lock);
    if (BTL_IB_CACHE_HOOKED == cache.mode) {
        mca_btl_ib_ucm_subscribe();
    }
    entry_t *entry = find_unchanged(start, end, access);
    if (NULL != entry && 0 == entry->holders++) {
        TAILQ_REMOVE(&cache.idle, entry, link);
        TAILQ_INSERT_TAIL(&cache.transfers, entry, link);
    }
    pthread_mutex_unlock(&lock);
    return entry;
}

/* Keeps a buffer from staying pinned once for each length and direction that it is used with. The
 * pages are never widened: the kernel reports a discard before it happens, so a neighbour's pages
 * could still go after we had pinned them. */
static void supersede(entry_t *entry)
{
    uintptr_t start = entry->pages.start, end = entry->pages.end;
    pthread_mutex_lock(&lock);
    uncache_changed();
    for (unsigned set = 0; set < ACCESS_SETS; ++set) {
        entry_t *old = entry_of(mca_btl_ib_intervals_covering(cache.cached[set], start, start + 1));
        if (NULL != old && old->pages.start == start
            && (old->pages.end == end || (old->pages.end < end && !(set & ~entry->access)))) {
            entry->access |= set;
            uncache(old);
        }
    }
    pthread_mutex_unlock(&lock);
}

BTL_IB_COLD static void start_monitor(void)
{
    mca_btl_ib_cause_t cause;
    cache.monitor_started = 0 == mca_btl_ib_monitor_start(&cause);
    if (cache.monitor_started) {
        mca_btl_ib_explain("the registration cache is on: the kernel reports changes of pages");
        return;
    }
    cache.mode = BTL_IB_CACHE_OFF;
    mca_btl_ib_text_t why = {0};
    mca_btl_ib_append_cause(&why, cause);
    mca_btl_ib_append(&why, ". ");
    mca_btl_ib_monitor_append_advice(&why, cause);
    mca_btl_ib_explain("the registration cache is off: %s", why.text);
}

/* Whether a change of the entry's pages will be reported. */
static bool watch(entry_t *entry)
{
    if (BTL_IB_CACHE_MONITORED == cache.mode && !cache.monitor_started) {
        start_monitor();
    }
    if (cache.monitor_started) {
        entry->mapping_ends = mca_btl_ib_monitor_watch(entry->pages.start, entry->pages.end);
        if (NULL == entry->mapping_ends && !cache.told_of_unwatched) {
            cache.told_of_unwatched = true;
            mca_btl_ib_explain("a buffer is pinned for each transfer, which costs bandwidth: the "
                               "kernel does not report changes of its pages, as for files and "
                               "shared memory. Send from memory that malloc gave");
        }
        return NULL != entry->mapping_ends;
    }
    return BTL_IB_CACHE_HOOKED == cache.mode;
}

static void add_held(entry_t *entry)
{
    pthread_mutex_lock(&lock);
    entry->cached = is_transfer(entry->access) && watch(entry);
    uncache_changed(); /* those changes are older than the entry */
    if (entry->cached) {
        mca_btl_ib_intervals_insert(&cache.cached[entry->access], &entry->pages);
    }
    TAILQ_INSERT_HEAD(held_list(entry), entry, link);
    pthread_mutex_unlock(&lock);
}

/* A window that cannot be pinned is an error, which deserves its reason unless it is a retry. */
BTL_IB_COLD static void tell_of_limit(size_t size, bool window)
{
    if (window ? size == cache.refused_window : cache.told_of_limit) {
        return;
    }
    mca_btl_ib_text_t advice = {0};
    mca_btl_ib_append_shortage(&advice, mca_btl_ib_last_shortage(), "this rank");
    if (window) {
        cache.refused_window = size;
        mca_btl_ib_say("host %s rank %u: cannot pin %zu KiB for a window. %s", mca_btl_ib_host(),
                       OPAL_PROC_MY_NAME.vpid, (size + 1023) >> 10, advice.text);
        return;
    }
    cache.told_of_limit = true;
    if (mca_btl_ib_is_first_to_say("copies")) {
        mca_btl_ib_say("host %s: cannot pin the buffers of some messages, so they are copied, "
                       "which costs speed. %s",
                       mca_btl_ib_host(), advice.text);
    }
}

/* Returns an error number. */
static int pin_evicting(entry_t *entry, size_t size)
{
    bool window = is_window(entry->access);
    int count = entry->region.keys.on_anchor ? 1 : mca_btl_ib_active_devices();
    /* What can never fit must not empty the cache on its way to failing. */
    if ((uint64_t) size * count
        > (window && 1 == count ? mca_btl_ib_pinning_limit() : mca_btl_ib_pinning_allowance())) {
        mca_btl_ib_note_shortage(BTL_IB_LOCKED_MEMORY, NULL, 0);
        return ENOMEM;
    }
    if (is_transfer(entry->access)) {
        supersede(entry);
    }
    int error;
    while (ENOMEM == (error = pin(entry)) && mca_btl_ib_cache_evict()) {
    }
    return error;
}

__attribute__((noinline)) static entry_t *hold_new(uintptr_t start, uintptr_t end, size_t size,
                                                   unsigned access)
{
    entry_t *entry = malloc(sizeof(*entry));
    if (NULL == entry) {
        return NULL;
    }
    *entry = (entry_t){.pages = {.start = start, .end = end}, .access = access, .holders = 1};
    pthread_mutex_lock(&pinning);
    int error = pin_evicting(entry, size);
    if (ENOMEM == error && is_window(access) && mca_btl_ib_active_devices() > 1) {
        /* Each adapter's pin counts against the limit. */
        mca_btl_ib_explain("a window of %zu bytes can be pinned on one adapter only", size);
        entry->region.keys.on_anchor = true;
        error = pin_evicting(entry, size);
    }
    if (ENOMEM == error && !(access & OPTIONAL_WINDOW)) {
        tell_of_limit(size, is_window(access));
    } else if (is_window(access)) {
        cache.refused_window = 0;
    }
    pthread_mutex_unlock(&pinning);
    if (0 != error) {
        free(entry);
        errno = error;
        return NULL;
    }
    add_held(entry);
    return entry;
}

BTL_IB_INLINE mca_btl_ib_region_t *hold(void *base, size_t size, unsigned access)
{
    if (access & (BTL_IB_REMOTE_WRITE | BTL_IB_REMOTE_ATOMIC)) {
        /* Verbs demands the first, and the read that confirms a put needs the second. */
        access |= BTL_IB_LOCAL_WRITE | BTL_IB_REMOTE_READ;
    }
    uintptr_t start = (uintptr_t) base & ~cache.page_mask;
    uintptr_t end = ((uintptr_t) base + size + cache.page_mask) & ~cache.page_mask;
    entry_t *entry = is_transfer(access) ? hold_cached(start, end, access) : NULL;
    return (mca_btl_ib_region_t *) (NULL != entry ? entry : hold_new(start, end, size, access));
}

mca_btl_ib_region_t *mca_btl_ib_register(void *base, size_t size, unsigned access)
{
    return hold(base, size, access & (OPTIONAL_WINDOW - 1));
}

mca_btl_ib_region_t *mca_btl_ib_register_window(void *base, size_t size)
{
    return hold(base, size, BTL_IB_REMOTE_WRITE | OPTIONAL_WINDOW);
}

void mca_btl_ib_tell_of_unpinned_window(size_t size)
{
    static atomic_bool has_told;
    if (!atomic_exchange(&has_told, true) && mca_btl_ib_is_first_to_say("window")) {
        mca_btl_ib_text_t advice = {0};
        mca_btl_ib_append_shortage(&advice, mca_btl_ib_last_shortage(), "this rank");
        mca_btl_ib_say("host %s rank %u: cannot pin a window of %zu KiB, so its puts and gets are "
                       "copied, which costs speed. %s",
                       mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid, (size + 1023) >> 10, advice.text);
    }
}

void mca_btl_ib_deregister(mca_btl_ib_region_t *region)
{
    entry_t *entry = (entry_t *) region;
    pthread_mutex_lock(&lock);
    if (0 == --entry->holders) {
        if (entry->cached) {
            TAILQ_REMOVE(&cache.transfers, entry, link);
            TAILQ_INSERT_TAIL(&cache.idle, entry, link);
        } else {
            destroy(held_list(entry), entry);
        }
    }
    pthread_mutex_unlock(&lock);
}

bool mca_btl_ib_cache_evict(void)
{
    pthread_mutex_lock(&lock);
    unsigned long before = cache.unpinned;
    uncache_changed();
    if (before == cache.unpinned && !TAILQ_EMPTY(&cache.idle)) {
        uncache(TAILQ_FIRST(&cache.idle));
    }
    bool evicted = before != cache.unpinned;
    pthread_mutex_unlock(&lock);
    return evicted;
}

void mca_btl_ib_cache_forget(void)
{
    pthread_mutex_lock(&lock);
    uncache_range(0, UINTPTR_MAX);
    pthread_mutex_unlock(&lock);
}

void mca_btl_ib_cache_collect(void)
{
    if (mca_btl_ib_changes_pending()) {
        pthread_mutex_lock(&lock);
        uncache_changed();
        pthread_mutex_unlock(&lock);
    }
}

/* Registrations end on page boundaries, so an aligned word that starts inside is inside. */
static bool holds_word(const entry_t *window, uint64_t address)
{
    return 0 == address % 8 && window->pages.start <= address && address < window->pages.end;
}

bool mca_btl_ib_allows_atomic(const mca_btl_ib_keys_t *keys, uint64_t address)
{
    pthread_mutex_lock(&lock);
    const entry_t *window = TAILQ_FIRST(&cache.windows);
    while (NULL != window
           && 0 != memcmp(window->region.keys.rkeys, keys->rkeys, sizeof(keys->rkeys))) {
        window = TAILQ_NEXT(window, link);
    }
    bool allowed = NULL != window && holds_word(window, address);
    pthread_mutex_unlock(&lock);
    return allowed;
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

void mca_btl_ib_cache_open(mca_btl_ib_cache_mode_t mode)
{
    TAILQ_INIT(&cache.idle);
    TAILQ_INIT(&cache.transfers);
    TAILQ_INIT(&cache.windows);
    cache.page_mask = (uintptr_t) getpagesize() - 1;
    cache.mode = mode;
    if (BTL_IB_CACHE_OFF == mode) {
        mca_btl_ib_explain("the registration cache is off: set by mpi_leave_pinned");
    } else if (BTL_IB_CACHE_HOOKED == mode && mca_btl_ib_hooks_install()) {
        mca_btl_ib_explain("the registration cache trusts memory hooks: set by mpi_leave_pinned");
    } else {
        cache.mode = BTL_IB_CACHE_MONITORED;
    }
    int wanted = mca_btl_ib_settings.relaxed_ordering;
    cache.relaxed_ordering = BTL_IB_AUTO == wanted ? platform_needs_relaxed_ordering() : wanted;
    mca_btl_ib_explain("relaxed ordering is %s: %s", cache.relaxed_ordering ? "on" : "off",
                       BTL_IB_AUTO == wanted ? "the default for this processor"
                                             : "set by btl_ib_relaxed_ordering");
}

static void destroy_all(entries_t *list)
{
    for (entry_t *entry = TAILQ_FIRST(list), *next; NULL != entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        destroy(list, entry);
    }
}

void mca_btl_ib_cache_close(void)
{
    pthread_mutex_lock(&lock);
    if (cache.monitor_started) {
        mca_btl_ib_monitor_stop();
        cache.monitor_started = false;
    } else if (BTL_IB_CACHE_HOOKED == cache.mode) {
        mca_btl_ib_hooks_remove();
    }
    memset(cache.cached, 0, sizeof(cache.cached));
    destroy_all(&cache.idle);
    destroy_all(&cache.transfers);
    destroy_all(&cache.windows);
    pthread_mutex_unlock(&lock);
}
