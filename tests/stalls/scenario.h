/* For programs that run one test per job: PROGRAM TEST [NAME=NUMBER]... */
#ifndef SCENARIO_H
#define SCENARIO_H

#include "../mpi/harness/counters.h"
#include "../mpi/harness/events.h"
#include "../mpi/harness/message.h"
#include "../mpi/harness/payload.h"

/* Returns the name of the test. */
const char *scenario_parse(int argc, char **argv);
/* Runs the test of that name from a table, between MPI_Init and MPI_Finalize. */
int scenario_main(int argc, char **argv, const test_t *tests);
/* The number given as NAME=NUMBER, or 0. */
int argument(const char *name);

/* Stops every thread, as a debugger does. The kernel sends the signal after that time. */
void stop_until_signal(double seconds, int signal_number);
void stop_seconds(double seconds);
/* Tells a rank that waits in await_stop, and stops. */
void announce_stop(int to_rank, double seconds, int signal_number);
void await_stop(int from_rank);
void progress_seconds(double seconds);

#endif
