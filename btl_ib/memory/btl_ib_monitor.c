/* Mappings are registered in write-protect mode but never protected, so no access to them faults.
 * They are registered whole: a part would split the mapping, and mremap fails across a split. */
#include "opal_config.h"

#include "btl_ib/memory/btl_ib_monitor.h"

#include "btl_ib/memory/btl_ib_changes.h"
#include "btl_ib/base/btl_ib_maps.h"
#include "btl_ib/base/btl_ib_thread.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* The kernel's interface, where the build host's headers may be older than the kernel that runs. */
enum {
    USER_MODE_ONLY = 1,
    FEATURE_EXACT_ADDRESS = 1 << 11,
};

typedef struct {
    struct uffdio_range range;
    uint64_t mode;
    int64_t mapped;
} continue_t;

#define IOCTL_CONTINUE _IOWR(UFFDIO, 0x07, continue_t)

enum {
    MAX_PROBES = 200,
    MAPPINGS_PER_COUNT = 1024,
};

static struct {
    int fd, stop_fd;
    pthread_t reader;
    sem_t reading;
    unsigned new_mappings;
    bool crowded;
} monitor;

/* Reading an event lets its munmap return, so the change is announced first. */
static void read_event(void)
{
    struct uffd_msg event;
    mca_btl_ib_changes_begin();
    if (sizeof(event) == read(monitor.fd, &event, sizeof(event))) {
        if (UFFD_EVENT_REMAP == event.event) {
            uint64_t from = event.arg.remap.from, to = event.arg.remap.to;
            mca_btl_ib_changes_add(from, from + event.arg.remap.len);
            mca_btl_ib_changes_add(to, to + event.arg.remap.len);
        } else {
            mca_btl_ib_changes_add(event.arg.remove.start, event.arg.remove.end);
        }
    }
    mca_btl_ib_changes_end();
}

/* Any thread may be waiting for this one with any lock held, so it takes none and never allocates.
 * The end of a thread releases memory, so it closes the descriptor before that. */
static void *read_events(void *unused)
{
    struct pollfd fds[] = {{monitor.fd, POLLIN, 0}, {monitor.stop_fd, POLLIN, 0}};
    pthread_setname_np(pthread_self(), "btl_ib_monitor");
    sem_post(&monitor.reading);
    while (poll(fds, 2, -1) < 0 || 0 == fds[1].revents) {
        read_event();
    }
    close(monitor.fd);
    return unused;
}

static int start_reader(mca_btl_ib_cause_t *cause)
{
    monitor.stop_fd = eventfd(0, EFD_CLOEXEC);
    if (monitor.stop_fd < 0) {
        return mca_btl_ib_failed(cause, "eventfd", errno);
    }
    sem_init(&monitor.reading, 0, 0);
    int error = mca_btl_ib_thread_start(&monitor.reader, read_events, NULL);
    if (0 != error) {
        close(monitor.stop_fd);
        return mca_btl_ib_failed(cause, "pthread_create", error);
    }
    /* The start of a thread may allocate, so nothing is watched until that is over. */
    while (0 != sem_wait(&monitor.reading)) {
    }
    return 0;
}

/* Before Linux 5.15 the first of two concurrent events to be read hides the other from probe().
 * A feature of 5.18 stands for that fix in a distribution's kernel with an older number. */
static bool counts_events(uint64_t features)
{
    struct utsname system;
    char *rest;
    uname(&system);
    long major = strtol(system.release, &rest, 10), minor = strtol(rest + 1, NULL, 10);
    return (features & FEATURE_EXACT_ADDRESS) || major > 5 || (5 == major && minor >= 15);
}

static int ask_for_events(mca_btl_ib_cause_t *cause)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE
                                         | UFFD_FEATURE_EVENT_REMAP};
    if (0 != ioctl(monitor.fd, UFFDIO_API, &api)) {
        return mca_btl_ib_failed(cause, "UFFDIO_API", errno);
    }
    if (!(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) || !counts_events(api.features)) {
        return mca_btl_ib_failed(cause, "userfaultfd's write-protect mode", EOPNOTSUPP);
    }
    if (0 != access("/proc/self/maps", R_OK)) {
        return mca_btl_ib_failed(cause, "/proc/self/maps", errno);
    }
    return 0;
}

int mca_btl_ib_monitor_start(mca_btl_ib_cause_t *cause)
{
    monitor.fd = (int) syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY);
    if (monitor.fd < 0) {
        return mca_btl_ib_failed(cause, "userfaultfd", errno);
    }
    if (0 != ask_for_events(cause) || 0 != start_reader(cause)) {
        close(monitor.fd);
        return -1;
    }
    return 0;
}

void mca_btl_ib_monitor_append_advice(mca_btl_ib_text_t *text, mca_btl_ib_cause_t cause)
{
    mca_btl_ib_append(text,
                      "Each large message pins and unpins its buffer, which costs bandwidth. ");
    if (EPERM == cause.error || EACCES == cause.error) {
        mca_btl_ib_append(text,
                          "Allow the userfaultfd system call in the seccomp or SELinux policy "
                          "of the container or service.");
    } else {
        mca_btl_ib_append(text,
                          "Use Linux 5.15 or later with userfaultfd's write-protect mode, and "
                          "allow that system call in any container.");
    }
}

/* Changes nothing if the range is ours already, and fails if another descriptor has it. */
static bool claim(uintptr_t start, uintptr_t end)
{
    struct uffdio_register request
        = {.range = {start, end - start}, .mode = UFFDIO_REGISTER_MODE_WP};
    return 0 == ioctl(monitor.fd, UFFDIO_REGISTER, &request);
}

/* Whether the range lies in one registered mapping, and no event is on its way to the reader.
 *
 * UFFDIO_CONTINUE has nothing to do in anonymous memory, and the way in which it fails tells both
 * at a cost that does not grow with the range. EAGAIN lasts from before an address can be reused
 * until its event has been read; poll would miss the start of that. ENOENT shows a mapping that
 * was replaced with no event, as shmat does. Otherwise it is EINVAL, or EFAULT for huge pages. */
static bool probe(uintptr_t start, uintptr_t end)
{
    continue_t request = {.range = {start, end - start}};
    for (unsigned i = 0; i < MAX_PROBES && 0 != ioctl(monitor.fd, IOCTL_CONTINUE, &request); ++i) {
        int error = errno;
        if (EAGAIN != error) {
            return EINVAL == error || EFAULT == error;
        }
        mca_btl_ib_changes_pause(i);
    }
    return false;
}

bool mca_btl_ib_monitor_confirm(uintptr_t start, uintptr_t end, const uintptr_t *mapping_ends)
{
    for (; start < end; start = *mapping_ends++) {
        if (!probe(start, *mapping_ends)) {
            return false;
        }
    }
    return true;
}

/* The kernel merges no new neighbour into a registered mapping, so each may add to their number. */
static bool has_room_for_mapping(void)
{
    if (0 == ++monitor.new_mappings % MAPPINGS_PER_COUNT) {
        monitor.crowded = mca_btl_ib_maps_crowded();
    }
    return !monitor.crowded;
}

static bool watch_mapping(const mca_btl_ib_map_t *map, uintptr_t start, uintptr_t end)
{
    if (probe(start, end)) {
        return claim(start, end);
    }
    /* The heap grows from its last page. With that left out, what it gains can merge later. */
    uintptr_t last = map->heap ? MAX(end, map->end - getpagesize()) : map->end;
    if (!has_room_for_mapping() || !claim(map->start, last)) {
        return false;
    }
    mca_btl_ib_changes_add(map->start, last); /* it may have replaced another with no event */
    return true;
}

uintptr_t *mca_btl_ib_monitor_watch(uintptr_t start, uintptr_t end)
{
    FILE *maps = mca_btl_ib_maps_open();
    if (NULL == maps) {
        return NULL;
    }
    uintptr_t *ends = NULL;
    mca_btl_ib_map_t map;
    for (size_t count = 0; start < end; start = ends[count++]) {
        bool watched = mca_btl_ib_maps_next(maps, start, &map) && map.start <= start
                       && map.anonymous && watch_mapping(&map, start, MIN(end, map.end));
        uintptr_t *longer = watched ? realloc(ends, (count + 1) * sizeof(*ends)) : NULL;
        if (NULL == longer) {
            free(ends);
            ends = NULL;
            break;
        }
        ends = longer;
        ends[count] = MIN(end, map.end);
    }
    fclose(maps);
    return ends;
}

/* Closing is not enough while a child has the descriptor: munmap would wait for a reader for ever.
 * Some kernels let one descriptor unregister another's range, hence the claim. */
static void release_mappings(void)
{
    FILE *maps = mca_btl_ib_maps_open();
    if (NULL == maps) {
        return;
    }
    for (mca_btl_ib_map_t map; mca_btl_ib_maps_next(maps, 0, &map);) {
        if (map.anonymous && claim(map.start, map.end)) {
            ioctl(monitor.fd, UFFDIO_UNREGISTER,
                  &(struct uffdio_range){map.start, map.end - map.start});
        }
    }
    fclose(maps);
}

void mca_btl_ib_monitor_stop(void)
{
    release_mappings();
    eventfd_write(monitor.stop_fd, 1);
    pthread_join(monitor.reader, NULL);
    close(monitor.stop_fd);
    sem_destroy(&monitor.reading);
}
