#ifndef ALLOCATIONS_H
#define ALLOCATIONS_H

/* Heap allocations by the calling thread, in any library, since some time before the first call. */
unsigned long allocations_made(void);

#endif
