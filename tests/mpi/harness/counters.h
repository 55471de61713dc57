/* What the component and the kernel say about this process. */
#ifndef COUNTERS_H
#define COUNTERS_H

#include <stdbool.h>
#include <stddef.h>

typedef unsigned long long count_t;

void counters_open(int thread_level);
void counters_close(void);
bool counters_exist(void);
/* The performance variable btl_ib_NAME; 0 without the component, which fails a test anyway. */
count_t counter(const char *name);
/* A line for each: MPI_T RANK NAME VALUE. */
void counters_print(void);
/* The size parameter btl_ib_NAME; 0 without the component. */
size_t size_parameter(const char *name);
/* A field of /proc/self/status, such as VmPin. */
count_t process_status_bytes(const char *field);

count_t sum_over_ranks(count_t value);
count_t max_over_ranks(count_t value);

#endif
