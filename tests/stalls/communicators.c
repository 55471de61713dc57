/* usage: mpirun -n 3 communicators first_messages|late_reply count=N [seconds=N]
 * In a session, ob1 replies to the first message on each communicator with a short one of its own.
 *
 * first_messages: ob1 writes past a reply's end when it arrives. Here many are packed together.
 * late_reply: the sender has finalized before the receiver replies, and the receiver goes on. */
#include "scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void late_reply(MPI_Comm comm)
{
    int number = 1 == job.rank ? 7 : 0;
    if (1 == job.rank) {
        MPI_Send(&number, 1, MPI_INT, 2, 0, comm);
        return;
    }
    event_wait("finalized", 1);
    MPI_Recv(&number, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
    progress_seconds(argument("seconds"));
    printf("received %d, and went on\n", number);
}

int main(int argc, char **argv)
{
    bool late = 0 == strcmp("late_reply", scenario_parse(argc, argv));
    MPI_Session session;
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Group_rank(group, &job.rank);
    int count = argument("count");
    MPI_Comm *comms = allocate((size_t) count, sizeof(MPI_Comm));
    for (int i = 0; i < count; i++) {
        char name[32];
        (void) snprintf(name, sizeof(name), "number %d", i);
        MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[i]);
    }
    job.comm = comms[0];
    if (0 != job.rank && late) {
        late_reply(job.comm);
    } else if (0 != job.rank) {
        first_messages(comms, count);
    }
    if (!late) {
        MPI_Barrier(job.comm);
    }
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&comms[i]);
    }
    MPI_Group_free(&group);
    free(comms);
    MPI_Session_finalize(&session);
    if (1 == job.rank) {
        event_send("finalized", 2);
    }
    return 0 == verdict_failures() ? EXIT_SUCCESS : EXIT_FAILURE;
}
#else
int main(void)
{
    fputs("communicators: needs Open MPI 5 or later\n", stderr);
    return EXIT_FAILURE;
}
#endif
