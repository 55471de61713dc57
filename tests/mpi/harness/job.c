/* Starting and ending MPI, and finding which ranks are on which host. */
#include "counters.h"
#include "suite.h"

#include <stdio.h>
#include <stdlib.h>

job_t job;
layout_t job_layout;

typedef struct {
    int local_rank;
    int host; /* its lowest rank */
    int rank;
} place_t;

static place_t *places;

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static MPI_Session session;

static void session_start(bool threads)
{
    MPI_Info info;
    MPI_Group group;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", threads ? "MPI_THREAD_MULTIPLE" : "MPI_THREAD_SINGLE");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "mpi_suite", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &job.comm);
    MPI_Group_free(&group);
}

static void session_finalize(void)
{
    /* A session ends without a barrier; disconnecting completes the traffic first. */
    MPI_Comm_disconnect(&job.comm);
    MPI_Session_finalize(&session);
}
#else
static void session_start(bool threads)
{
    (void) threads;
    fputs("mpi_suite: --sessions needs Open MPI 5 or later\n", stderr);
    exit(EXIT_FAILURE);
}

static void session_finalize(void)
{
}
#endif

void job_start(bool threads)
{
    int level = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    if (options.sessions > 0) {
        session_start(threads);
    } else {
        int provided;
        MPI_Init_thread(NULL, NULL, level, &provided);
        REQUIRE(provided >= level);
        job.comm = MPI_COMM_WORLD;
    }
    MPI_Comm_rank(job.comm, &job.rank);
    MPI_Comm_size(job.comm, &job.size);
    if (job.size < 2) {
        fputs("mpi_suite: needs two ranks or more\n", stderr);
        MPI_Abort(job.comm, EXIT_FAILURE);
    }
    counters_open(level);
}

void job_finalize(void)
{
    /* MPI_T holds the components open, and MPI_Finalize is meant to close them. */
    counters_close();
    if (options.sessions > 0) {
        session_finalize();
    } else {
        MPI_Finalize();
    }
    free(places);
    places = NULL;
    count_t pinned = process_status_bytes("VmPin");
    EXPECT(0 == pinned, "%llu bytes are still pinned after finalize", pinned);
}

static int compare_places(const void *left, const void *right)
{
    const place_t *a = left, *b = right;
    return a->local_rank != b->local_rank ? a->local_rank - b->local_rank : a->host - b->host;
}

static void gather_places(void)
{
    MPI_Comm host;
    place_t mine = {.rank = job.rank};
    MPI_Comm_split_type(job.comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &mine.local_rank);
    MPI_Allreduce(&job.rank, &mine.host, 1, MPI_INT, MPI_MIN, host);
    MPI_Comm_free(&host);

    places = calloc((size_t) job.size, sizeof(*places));
    REQUIRE(NULL != places);
    MPI_Allgather(&mine, sizeof(mine), MPI_BYTE, places, sizeof(mine), MPI_BYTE, job.comm);
}

void job_find_layout(void)
{
    if (NULL != places) {
        return;
    }
    gather_places();

    place_t order[job.size];
    int position = 0;
    job_layout.hosts = 0;
    for (int rank = 0; rank < job.size; rank++) {
        order[rank] = places[rank];
        job_layout.hosts += 0 == places[rank].local_rank;
        position += compare_places(&places[rank], &places[job.rank]) < 0;
    }
    qsort(order, (size_t) job.size, sizeof(order[0]), compare_places);

    bool paired = (position ^ 1) < job.size;
    job_layout.next = order[(position + 1) % job.size].rank;
    job_layout.previous = order[(position + job.size - 1) % job.size].rank;
    job_layout.partner = paired ? order[position ^ 1].rank : MPI_PROC_NULL;
    job_layout.leads = paired && 0 == position % 2;
    job_layout.follows = 1 == position % 2;
}

bool job_is_remote(int rank)
{
    if (MPI_PROC_NULL == rank || job.rank == rank) {
        return false;
    }
    return 1 == job_layout.hosts || places[rank].host != places[job.rank].host;
}
