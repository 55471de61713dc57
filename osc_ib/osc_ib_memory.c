#include "osc_ib/osc_ib_memory.h"

#include "ompi/mca/coll/coll.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* What each rank of a host tells the others. The first rank's file becomes the segment. */
typedef struct {
    uint64_t room, device, inode;
    int32_t rank, pid, fd, unused;
} offer_t;

static size_t round_to_pages(size_t size)
{
    return roundup(size, (size_t) getpagesize());
}

static bool all_agree(ompi_communicator_t *comm, bool yes)
{
    int all = yes;
    return OMPI_SUCCESS
               == comm->c_coll->coll_allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, comm,
                                               comm->c_coll->coll_allreduce_module)
           && all;
}

/* A file with no name cannot be left behind, nor be taken for another window's. In a container with
 * process numbers of its own, this path can lead to some other file. */
static int open_offered(const offer_t *offer)
{
    char path[64];
    struct stat file;
    (void) snprintf(path, sizeof(path), "/proc/%d/fd/%d", offer->pid, offer->fd);
    return 0 == stat(path, &file) && offer->device == file.st_dev && offer->inode == file.st_ino
               ? open(path, O_RDWR | O_CLOEXEC)
               : -1;
}

/* With no file, the segment is private. */
static bool map_segment(mca_osc_ib_window_t *window, uint64_t size, int fd)
{
    void *base = size > PTRDIFF_MAX
                     ? MAP_FAILED
                     : mmap(NULL, size, PROT_READ | PROT_WRITE,
                            fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
    window->segment.base = MAP_FAILED != base ? base : NULL;
    window->segment.size = size;
    return MAP_FAILED != base;
}

static void unmap_segment(mca_osc_ib_window_t *window)
{
    if (NULL != window->segment.base) {
        munmap(window->segment.base, window->segment.size);
        window->segment.base = NULL;
    }
}

static void take_place(mca_osc_ib_window_t *window, int index, size_t offset, size_t alignment)
{
    uintptr_t start = (uintptr_t) window->segment.base;
    window->locks = (mca_osc_ib_locks_t *) start + index;
    window->locks->offset = roundup(start + offset, alignment) - start;
    window->base = window->segment.base + window->locks->offset;
}

/* The kernel does not weigh a shared file against the host's memory, but does so with this. */
static bool fits_in_memory(mca_osc_ib_window_t *window, uint64_t size)
{
    bool fits = map_segment(window, size + 1, -1);
    unmap_segment(window);
    return fits;
}

static bool share(mca_osc_ib_window_t *window, ompi_communicator_t *host, uint64_t room,
                  size_t alignment)
{
    int count = ompi_comm_size(host), index = ompi_comm_rank(host);
    offer_t *offers = mca_btl_ib_check_allocation(calloc(count, sizeof(*offers)));
    struct stat file = {0};
    int own = 0 == index ? memfd_create("osc_ib", MFD_CLOEXEC) : -1;
    (void) fstat(own, &file);
    offers[index] = (offer_t){room, file.st_dev, file.st_ino, window->rank, getpid(), own, 0};
    bool works
        = OMPI_SUCCESS
          == host->c_coll->coll_allgather(MPI_IN_PLACE, 0, MPI_BYTE, offers, sizeof(*offers),
                                          MPI_BYTE, host, host->c_coll->coll_allgather_module);
    uint64_t size = round_to_pages(count * sizeof(mca_osc_ib_locks_t)), offset = 0;
    window->segment.ranks = mca_btl_ib_check_allocation(calloc(count, sizeof(int)));
    for (int i = 0; i < count; ++i) {
        offset = i == index ? size : offset;
        works &= !__builtin_add_overflow(size, offers[i].room, &size);
        window->segment.ranks[i] = offers[i].rank;
    }
    int fd = 0 == index ? own : open_offered(&offers[0]);
    works = works && fd >= 0 && fits_in_memory(window, room) && map_segment(window, size, fd)
            && (0 != index || 0 == ftruncate(fd, (off_t) size));
    works = all_agree(host, works);
    if (works) {
        window->segment.count = count;
        take_place(window, index, offset, alignment);
    } else {
        unmap_segment(window);
    }
    if (fd >= 0) {
        close(fd);
    }
    free(offers);
    return works;
}

bool mca_osc_ib_memory_allocate(mca_osc_ib_window_t *window, size_t size, size_t alignment,
                                bool contiguous)
{
    /* Each part has pages of its own, so that they lie near the rank that touches them first. */
    size_t page = getpagesize();
    uint64_t slack = alignment > page ? alignment : 0;
    uint64_t room = contiguous ? size : roundup(size + slack, (uint64_t) page);
    ompi_communicator_t *host;
    if (OMPI_SUCCESS != ompi_comm_split_type(window->comm, MPI_COMM_TYPE_SHARED, 0, NULL, &host)) {
        return false;
    }
    bool shared = ompi_comm_size(host) > 1 && share(window, host, room, contiguous ? 1 : alignment);
    (void) ompi_comm_free(&host);
    if (!shared && map_segment(window, page + room + slack, -1)) {
        take_place(window, 0, page, alignment);
    }
    return NULL != window->locks;
}

void mca_osc_ib_memory_adopt(mca_osc_ib_window_t *window, void *base)
{
    window->base = base;
    window->locks = mca_btl_ib_check_allocation(
        aligned_alloc(_Alignof(mca_osc_ib_locks_t), sizeof(mca_osc_ib_locks_t)));
    *window->locks = (mca_osc_ib_locks_t){0};
}

void mca_osc_ib_memory_free(mca_osc_ib_window_t *window)
{
    if (NULL == window->segment.base) {
        free(window->locks);
    }
    unmap_segment(window);
    free(window->segment.ranks);
}

static int compare_ranks(const void *one, const void *other)
{
    return *(const int *) one - *(const int *) other;
}

mca_osc_ib_locks_t *mca_osc_ib_memory_of(const mca_osc_ib_window_t *window, int rank, char **base)
{
    if (rank == window->rank) {
        *base = window->base;
        return window->locks;
    }
    const int *ranks = window->segment.ranks;
    const int *found = window->segment.count > 0 ? bsearch(&rank, ranks, window->segment.count,
                                                           sizeof(int), compare_ranks)
                                                 : NULL;
    if (NULL == found) {
        return NULL;
    }
    mca_osc_ib_locks_t *locks
        = (mca_osc_ib_locks_t *) (void *) window->segment.base + (found - ranks);
    *base = window->segment.base + locks->offset;
    return locks;
}
