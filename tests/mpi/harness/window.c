#include "window.h"
#include "payload.h"

#include <stdlib.h>
#include <string.h>

window_t window_new(window_kind_t kind, size_t size)
{
    window_t window = {.kind = kind, .size = size};
    MPI_Aint start = 0;
    if (WINDOW_ALLOCATE == kind) {
        MPI_Win_allocate((MPI_Aint) size, 1, MPI_INFO_NULL, job.comm, &window.base, &window.win);
        memset(window.base, GUARD_BYTE, size);
    } else if (WINDOW_CREATE == kind) {
        window.base = buffer_new(size, 0);
        MPI_Win_create(window.base, (MPI_Aint) size, 1, MPI_INFO_NULL, job.comm, &window.win);
    } else {
        window.base = buffer_new(size, 0);
        MPI_Win_create_dynamic(MPI_INFO_NULL, job.comm, &window.win);
        MPI_Win_attach(window.win, window.base, (MPI_Aint) size);
        MPI_Get_address(window.base, &start);
    }
    window.starts = allocate((size_t) job.size, sizeof(start));
    MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, job.comm);
    return window;
}

void window_free(window_t *window)
{
    if (WINDOW_DYNAMIC == window->kind) {
        MPI_Barrier(job.comm);
        MPI_Win_detach(window->win, window->base);
    }
    MPI_Win_free(&window->win);
    if (WINDOW_ALLOCATE != window->kind) {
        buffer_free(window->base, window->size);
    }
    free(window->starts);
}

MPI_Aint window_offset(const window_t *window, int rank, size_t offset)
{
    return (MPI_Aint) ((size_t) window->starts[rank] + offset);
}

void window_count(const window_t *window, int target, size_t bytes)
{
    /* Within a host, allocated windows are shared memory whichever BTLs the job has. */
    if (WINDOW_ALLOCATE != window->kind || job_layout.hosts > 1) {
        verdict_count(target, bytes);
    }
}
