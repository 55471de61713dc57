/* Finds registrations whose pages were replaced, without the userfaultfd that the program may want.
 * A pipe keeps hold of some of a registration's pages, as an adapter would. While they are still
 * the pages at that address, the pipe and the address show the same bytes. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "model.h"

enum {
    MAX_SAMPLES = 16, /* what a pipe holds */
    MAX_PAGE = 64 << 10,
    COMPARISONS = 8
};

static _Atomic uint32_t regions_used;

static uint64_t first_page(const struct region *region)
{
    return region->start - region->start % getpagesize();
}

/* The distance between the pages that are held. */
static uint64_t stride(const struct region *region)
{
    uint64_t span = region->start + region->length - first_page(region);
    return roundup(howmany(span, MAX_SAMPLES), (uint64_t) getpagesize());
}

/* After a fork, a write moves the parent to a copy of the page. A real pin prevents that. */
static void forget_all(void)
{
    for (uint32_t i = 0; i < regions_used; i++) {
        model.regions[i].watched = false;
    }
}

void watch_start(void)
{
    if (model.watch_pages) {
        pthread_atfork(forget_all, NULL, NULL);
    }
}

void watch_pages(struct region *region)
{
    int ends[2];
    if (!model.watch_pages || 0 != pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
        return;
    }
    struct iovec pages[MAX_SAMPLES];
    long count = 0, page = getpagesize();
    for (uint64_t at = first_page(region); at < region->start + region->length;
         at += stride(region)) {
        /* Even a pin for reading gives a private mapping a page of its own. */
        syscall(SYS_madvise, (uintptr_t) at, page, MADV_POPULATE_WRITE);
        pages[count++] = (struct iovec){pointer(at), page};
    }
    regions_used = MAX(regions_used, region - model.regions + 1);
    region->pipe = ends[0];
    region->watched = count * page == syscall(SYS_vmsplice, ends[1], pages, count, 0);
    if (!region->watched) {
        trace("cannot watch the pages at %p: %s", pointer(region->start), strerror(errno));
    }
    close(ends[1]);
}

void watch_end(struct region *region)
{
    if (0 != region->pipe) {
        close(region->pipe);
    }
    region->pipe = 0;
    region->watched = false;
}

/* Direct system calls, because sanitizers would take these for accesses by this thread. */
static bool differs(pid_t pid, const struct region *region, int pipe, uint64_t start, uint64_t end)
{
    char held[MAX_PAGE], mapped[MAX_PAGE];
    long page = getpagesize();
    int copy[2];
    if (0 != pipe2(copy, O_CLOEXEC | O_NONBLOCK)) {
        give_up("cannot make a pipe: %s", strerror(errno));
    }
    bool different = false;
    tee(pipe, copy[1], MAX_SAMPLES * page, SPLICE_F_NONBLOCK);
    for (uint64_t at = first_page(region);
         !different && at < end && page == syscall(SYS_read, copy[0], held, page);
         at += stride(region)) {
        uint64_t low = MAX(at, start), high = MIN(at + page, end);
        struct iovec here = {mapped, high - low}, there = {pointer(low), high - low};
        different = low < high && syscall(SYS_process_vm_readv, pid, &here, 1, &there, 1, 0) > 0
                    && 0 != memcmp(held + (low - at), mapped, high - low);
    }
    close(copy[0]);
    close(copy[1]);
    return different;
}

bool watch_finds_change(const struct process *owner, const struct region *region, uint64_t address,
                        uint64_t length)
{
    if (!region->watched || 0 != region->alias || length < (uint64_t) getpagesize()) {
        return false;
    }
    char path[64];
    (void) snprintf(path, sizeof(path), "/proc/%d/fd/%d", owner->pid, region->pipe);
    int pipe = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (pipe < 0) {
        return false; /* the owner has died */
    }
    /* A store between the two reads makes a difference too, but not one that lasts. */
    int count = 0;
    while (count < COMPARISONS && differs(owner->pid, region, pipe, address, address + length)) {
        usleep(100 << count++);
    }
    close(pipe);
    return COMPARISONS == count && region->watched;
}
