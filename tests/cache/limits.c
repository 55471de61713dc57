/* The cache and the real kernel, with more registrations than the model device holds. The verbs
 * below only count. Usage: limits CHECK */
#include "btl_ib/memory/btl_ib_pinning.h"
#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/memory/btl_ib_changes.h"
#include "btl_ib/base/btl_ib_maps.h"
#include "tests/unit/property.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#undef ibv_reg_mr

enum {
    MANY = 100000
};

static atomic_long attempts, pins, pinned;
static long max_pinned = LONG_MAX;
static size_t page;

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    (void) iova, (void) access;
    ++attempts;
    if (pinned >= max_pinned) {
        errno = ENOMEM;
        return NULL;
    }
    struct ibv_mr *mr = malloc(sizeof(*mr));
    REQUIRE(NULL != mr);
    *mr = (struct ibv_mr){.pd = pd, .addr = addr, .length = length, .rkey = ++pins};
    ++pinned;
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    --pinned;
    free(mr);
    return 0;
}

/* The locked-memory limit would bind a user who is not root. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-*): the linker chooses these names */
uint64_t __wrap_mca_btl_ib_pinning_allowance(void);
bool __wrap_mca_btl_ib_may_pin(uint64_t bytes);

uint64_t __wrap_mca_btl_ib_pinning_allowance(void)
{
    return UINT64_MAX;
}

bool __wrap_mca_btl_ib_may_pin(uint64_t bytes)
{
    (void) bytes;
    return true;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-*) */

static char *map(size_t size, int flags)
{
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
    REQUIRE(MAP_FAILED != pages);
    return pages;
}

/* Returns whether it was a hit. */
static bool use(void *base, size_t size)
{
    long before = pins;
    mca_btl_ib_region_t *region = mca_btl_ib_register(base, size, BTL_IB_REMOTE_READ);
    REQUIRE(NULL != region);
    mca_btl_ib_deregister(region);
    return before == pins;
}

static long count_mappings(void)
{
    long count = 0;
    FILE *maps = mca_btl_ib_maps_open();
    for (mca_btl_ib_map_t mapping; mca_btl_ib_maps_next(maps, 0, &mapping);) {
        ++count;
    }
    (void) fclose(maps);
    return count;
}

static void many_buffers(void)
{
    char *pages = map(2 * page * MANY, 0);
    long mappings = count_mappings();
    for (int pass = 0; pass < 2; ++pass) {
        for (size_t i = 0; i < MANY; ++i) {
            REQUIRE(pass == use(pages + 2 * i * page, page));
        }
    }
    REQUIRE(count_mappings() < mappings + 100);
    munmap(pages, 2 * page * MANY);
    mca_btl_ib_cache_collect();
    REQUIRE(0 == pinned);
}

static void growing_heap(void)
{
    long mappings = count_mappings();
    for (int i = 0; i < 2000; ++i) {
        char *block = sbrk(4 * (intptr_t) page);
        block[0] = 1;
        REQUIRE(!use(block, page) && use(block, page));
    }
    REQUIRE(count_mappings() < mappings + 100);
}

/* Without the monitor, the kernel would merge all of these into one. */
static void many_mappings(void)
{
    const int count = 70000; /* more than vm.max_map_count allows by default */
    for (int i = 0; i < count; ++i) {
        char *pages = map(page, 0);
        pages[0] = 1;
        use(pages, page);
    }
    REQUIRE(pinned > 10000);
}

static void several_mappings(void)
{
    char *pages = map(8 * page, 0);
    REQUIRE(0 == madvise(pages + 2 * page, 2 * page, MADV_DONTDUMP));
    REQUIRE(!use(pages, 8 * page) && use(pages, 8 * page) && use(pages + 3 * page, 2 * page));
    REQUIRE(0 == madvise(pages + 7 * page, page, MADV_DONTNEED));
    REQUIRE(!use(pages, 8 * page) && 1 == pinned);
}

static void full_queue(void)
{
    char *pages = map(2 * page, 0);
    use(pages, page);
    for (int i = 0; i < BTL_IB_MAX_CHANGES + 10; ++i) {
        REQUIRE(0 == madvise(pages + page, page, MADV_DONTNEED));
    }
    REQUIRE(0 == madvise(pages, page, MADV_DONTNEED));
    REQUIRE(!use(pages, page) && use(pages, page));
}

static void eviction(void)
{
    char *pages = map(4 * page, 0);
    max_pinned = 2;
    REQUIRE(!use(pages, page) && !use(pages + page, page) && use(pages, page));
    REQUIRE(!use(pages + 2 * page, page) && use(pages, page));
    mca_btl_ib_region_t *first = mca_btl_ib_register(pages, page, BTL_IB_REMOTE_READ);
    mca_btl_ib_region_t *second = mca_btl_ib_register(pages + page, page, BTL_IB_REMOTE_READ);
    REQUIRE(NULL != first && NULL != second);
    attempts = 0;
    REQUIRE(NULL == mca_btl_ib_register(pages + 3 * page, page, 0) && ENOMEM == errno);
    REQUIRE(1 == attempts && !mca_btl_ib_cache_evict());
    mca_btl_ib_deregister(first);
    REQUIRE(mca_btl_ib_cache_evict() && 1 == pinned);
}

static void one_pin_for_a_buffer(void)
{
    char *pages = map(64 * page, 0);
    for (size_t length = 1; length <= 64; ++length) {
        use(pages, length * page);
    }
    mca_btl_ib_deregister(mca_btl_ib_register(pages, 64 * page, BTL_IB_LOCAL_WRITE));
    REQUIRE(1 == pinned && use(pages, 64 * page));
}

static void huge_pages(void)
{
    const size_t size = 4 << 20;
    char *pages = map(size, MAP_HUGETLB);
    REQUIRE(!use(pages, size) && use(pages, size));
    REQUIRE(pages
            == mmap(pages, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_HUGETLB | MAP_FIXED, -1, 0));
    REQUIRE(!use(pages + page, page) && use(pages + page, page) && !use(pages, size));
    pages = map(size, 0);
    REQUIRE(0 == madvise(pages, size, MADV_HUGEPAGE));
    memset(pages, 1, size);
    REQUIRE(!use(pages, size) && use(pages, size));
    REQUIRE(0 == madvise(pages + size / 2, page, MADV_DONTNEED) && !use(pages, size));
}

/* The child keeps the monitor's descriptor open, and neither side may wait for a reader. */
static void child_outlives_cache(void)
{
    char *pages = map(2 * page, 0), byte;
    int ends[2], status;
    use(pages, page);
    REQUIRE(0 == pipe(ends));
    pid_t child = fork();
    if (0 == child) {
        close(ends[1]);
        _exit(0 != read(ends[0], &byte, 1) || 0 != munmap(pages, 2 * page));
    }
    REQUIRE(use(pages, page));
    mca_btl_ib_cache_close();
    REQUIRE(0 == munmap(pages, 2 * page));
    close(ends[1]);
    REQUIRE(child == waitpid(child, &status, 0) && 0 == status);
    mca_btl_ib_cache_open(BTL_IB_CACHE_MONITORED);
}

/* free releases pages with its lock held, while other threads hold the cache's and allocate. */
static void *churn(void *unused)
{
    for (size_t i = 0; i < 300; ++i) {
        size_t size = (1 + i % 97) * page;
        char *block = malloc(size);
        mca_btl_ib_deregister(mca_btl_ib_register(block, size, BTL_IB_REMOTE_READ));
        free(block);
        char *pages = map(size, 0);
        long before = pins;
        mca_btl_ib_region_t *region = mca_btl_ib_register(pages, size, BTL_IB_REMOTE_READ);
        REQUIRE(region->keys.rkeys[0] > before);
        mca_btl_ib_deregister(region);
        munmap(pages, size);
    }
    return unused;
}

static void threads(void)
{
    pthread_t all[4];
    for (int i = 0; i < 4; ++i) {
        REQUIRE(0 == pthread_create(&all[i], NULL, churn, NULL));
    }
    for (int i = 0; i < 4; ++i) {
        pthread_join(all[i], NULL);
    }
}

int main(int argc, char **argv)
{
#define CHECK(name)                                                                                \
    {                                                                                              \
#        name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {CHECK(many_buffers),         CHECK(growing_heap),
                  CHECK(many_mappings),        CHECK(several_mappings),
                  CHECK(full_queue),           CHECK(eviction),
                  CHECK(one_pin_for_a_buffer), CHECK(huge_pages),
                  CHECK(child_outlives_cache), CHECK(threads)};
    page = getpagesize();
    mca_btl_ib_fabric.device_count = 1;
    mca_btl_ib_fabric.devices[0].limits.max_mr = INT_MAX;
    mca_btl_ib_pinning_open();
    for (size_t i = 0; 2 == argc && i < sizeof(checks) / sizeof(checks[0]); ++i) {
        if (0 == strcmp(argv[1], checks[i].name)) {
            mca_btl_ib_cache_open(BTL_IB_CACHE_MONITORED);
            checks[i].run();
            mca_btl_ib_cache_close();
            REQUIRE(0 == pinned);
            printf("%s holds\n", argv[1]);
            return 0;
        }
    }
    return 2;
}
