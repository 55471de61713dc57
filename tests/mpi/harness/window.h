/* A window of any kind over the job's ranks, full of guard bytes, addressed in bytes. */
#ifndef WINDOW_H
#define WINDOW_H

#include "suite.h"

typedef enum {
    WINDOW_CREATE,
    WINDOW_ALLOCATE,
    WINDOW_DYNAMIC,
    WINDOW_KINDS
} window_kind_t;

typedef struct {
    MPI_Win win;
    window_kind_t kind;
    unsigned char *base;
    size_t size;
    MPI_Aint *starts; /* by rank: the displacement of its first byte */
} window_t;

window_t window_new(window_kind_t kind, size_t size);
void window_free(window_t *window);
MPI_Aint window_offset(const window_t *window, int rank, size_t offset);
/* Records an access by its origin, for the proof. */
void window_count(const window_t *window, int target, size_t bytes);

#endif
