/* Counts the times that the component's code locks a mutex, or tries to, in the calling thread. */
#ifndef LOCKS_H
#define LOCKS_H

void component_locks_count(void);
unsigned long component_locks_stop(void);

#endif
