/* usage: mpirun -n 3 communicators first_messages count=N
 * In a session, ob1 answers the first message on each communicator with a short one of its own, and
 * writes past that one's end when it arrives. Here many such answers are packed together. */
#include "scenario.h"

#include <stdio.h>
#include <stdlib.h>

#if OMPI_MAJOR_VERSION >= 5
/* Making a communicator takes messages to and from rank 0, so these go between the other two. */
static void first_messages(const MPI_Comm *comms, int count)
{
    MPI_Request *requests = allocate((size_t) count, sizeof(MPI_Request));
    int *numbers = allocate((size_t) count, sizeof(int));
    for (int i = 0; i < count; i++) {
        if (1 == job.rank) {
            numbers[i] = i;
            MPI_Isend(&numbers[i], 1, MPI_INT, 2, 0, comms[i], &requests[i]);
        } else {
            MPI_Irecv(&numbers[i], 1, MPI_INT, 1, 0, comms[i], &requests[i]);
        }
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) {
        EXPECT(i == numbers[i], "communicator %d carried %d", i, numbers[i]);
    }
    MPI_Sendrecv_replace(numbers, 1, MPI_INT, 3 - job.rank, 1, 3 - job.rank, 1, comms[0],
                         MPI_STATUS_IGNORE);
    free(numbers);
    free(requests);
}

int main(int argc, char **argv)
{
    (void) scenario_parse(argc, argv);
    options.sessions = 1;
    job_start(false);
    int count = argument("count");
    MPI_Comm *comms = allocate((size_t) count, sizeof(MPI_Comm));
    MPI_Group group;
    MPI_Comm_group(job.comm, &group);
    for (int i = 0; i < count; i++) {
        char name[32];
        (void) snprintf(name, sizeof(name), "number %d", i);
        MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[i]);
    }
    if (0 != job.rank) {
        first_messages(comms, count);
    }
    MPI_Barrier(job.comm);
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&comms[i]);
    }
    MPI_Group_free(&group);
    free(comms);
    job_finalize();
    return 0 == verdict_failures() ? EXIT_SUCCESS : EXIT_FAILURE;
}
#else
int main(void)
{
    fputs("communicators: needs Open MPI 5 or later\n", stderr);
    return EXIT_FAILURE;
}
#endif
