/* Marks registrations whose pages were unmapped, moved or discarded. The kernel tells us through
 * userfaultfd, which sees what memory hooks miss and leaves the program's own hooks alone. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

static int watch_fd;
static _Atomic uint32_t regions_used;

/* Held from taking an event, which lets its munmap return, until the marks are made. */
static pthread_mutex_t marking = PTHREAD_MUTEX_INITIALIZER;

static void mark_stale(uint64_t start, uint64_t end)
{
    for (struct region *region = model.regions; region < model.regions + regions_used; region++) {
        if (start < region->start + region->length && end > region->start) {
            region->stale_start = 0 == region->stale_end ? start : MIN(region->stale_start, start);
            region->stale_end = MAX(region->stale_end, end);
        }
    }
}

/* Takes no other lock and frees nothing: any thread may be waiting for it inside munmap. */
static void *run(__attribute__((unused)) void *argument)
{
    for (;;) {
        struct pollfd readable = {.fd = watch_fd, .events = POLLIN};
        poll(&readable, 1, -1);
        pthread_mutex_lock(&marking);
        struct uffd_msg event;
        if (sizeof(event) == read(watch_fd, &event, sizeof(event))) {
            if (UFFD_EVENT_REMAP == event.event) {
                mark_stale(event.arg.remap.from, event.arg.remap.from + event.arg.remap.len);
            } else {
                mark_stale(event.arg.remove.start, event.arg.remove.end);
            }
        }
        pthread_mutex_unlock(&marking);
    }
    return NULL;
}

void watch_start(void)
{
    if (!model.watch_pages) {
        return;
    }
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE
                                         | UFFD_FEATURE_EVENT_REMAP};
    watch_fd = (int) syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (watch_fd < 0 || 0 != ioctl(watch_fd, UFFDIO_API, &api)) {
        give_up("--watch-pages needs userfaultfd: %s", strerror(errno));
    }
    thread_start(run);
}

/* Write-protect mode raises no faults, as nothing is ever protected. File mappings refuse it. */
void watch_pages(const struct region *region, uint64_t start, uint64_t length)
{
    struct uffdio_register range = {.range = {start, length}, .mode = UFFDIO_REGISTER_MODE_WP};
    if (model.watch_pages) {
        regions_used = MAX(regions_used, region - model.regions + 1);
        if (0 != ioctl(watch_fd, UFFDIO_REGISTER, &range)) {
            trace("cannot watch the pages at %p: %s", pointer(start), strerror(errno));
        }
    }
}

void watch_settle(void)
{
    if (model.watch_pages) {
        pthread_mutex_lock(&marking);
        pthread_mutex_unlock(&marking);
    }
}
