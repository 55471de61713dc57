/* usage: session_end computes|stopped|dies seconds=N count=N size=N
 * Rank 0 sends and ends its session, with no barrier, while rank 1 does as the first word says. */
#include "scenario.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if OMPI_MAJOR_VERSION >= 5
static void send_all(int count, int size)
{
    await_stop(1);
    for (int i = 0; i < count; i++) {
        send_checked(1, 0, (size_t) size, i);
    }
    puts("the sends have completed");
}

static void receive_all(const char *pause, int count, int size)
{
    if (0 == strcmp(pause, "computes")) {
        event_send("stopping", 0);
        sleep_seconds(argument("seconds"));
    } else {
        announce_stop(0, argument("seconds"), 0 == strcmp(pause, "dies") ? SIGKILL : SIGCONT);
    }
    unsigned char *data = allocate(1, (size_t) size);
    for (int i = 0; i < count; i++) {
        MPI_Recv(data, size, MPI_BYTE, 0, 0, job.comm, MPI_STATUS_IGNORE);
        payload_check(data, (size_t) size, 0, i);
    }
    free(data);
    printf("received %d messages\n", count);
}

int main(int argc, char **argv)
{
    const char *pause = scenario_parse(argc, argv);
    MPI_Session session;
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "session_end", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                               &job.comm);
    MPI_Comm_rank(job.comm, &job.rank);
    MPI_Barrier(job.comm);
    if (0 == job.rank) {
        send_all(argument("count"), argument("size"));
    } else {
        receive_all(pause, argument("count"), argument("size"));
    }
    MPI_Comm_free(&job.comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    printf("rank %d has ended its session\n", job.rank);
    return 0 == verdict_failures() ? EXIT_SUCCESS : EXIT_FAILURE;
}
#else
int main(void)
{
    fputs("session_end: needs Open MPI 5 or later\n", stderr);
    return EXIT_FAILURE;
}
#endif
