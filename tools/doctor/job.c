/* The doctor as an MPI job. It sends no MPI message. */
#include "tools/doctor/doctor.h"

#include <mpi.h>
#include <signal.h>
#include <unistd.h>

enum {
    SLACK_SECONDS = 30
};

static int rank, size;

/* NULL outside a job. A step of srun --mpi=pmix is one, unless it has one task, as for a shell. */
static const char *local_rank(void)
{
    const char *from_mpirun = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    bool is_step = NULL != getenv("PMIX_RANK") && NULL != tasks && 0 != strcmp(tasks, "1");
    return NULL == from_mpirun && is_step ? getenv("SLURM_LOCALID") : from_mpirun;
}

bool is_under_mpirun(void)
{
    return NULL != local_rank();
}

bool leads_host(void)
{
    const char *number = local_rank();
    return NULL == number || 0 == strcmp(number, "0");
}

static void on_alarm(int number)
{
    static const char message[] = "btl-ib-doctor: another rank does not answer through mpirun; run "
                                  "btl-ib-doctor on each host alone to find the one that hangs\n";
    (void) number;
    (void) !write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(UNKNOWN);
}

/* Between two meetings, a host tries at most the rails to one peer. */
static void watch(void)
{
    (void) signal(SIGALRM, on_alarm);
    alarm(BTL_IB_MAX_PORTS * 2 * options.timeout + SLACK_SECONDS);
}

void job_join(void)
{
    /* Nothing that touches the fabric. The long names outrank the user's short ones. */
    setenv("OMPI_MCA_ompi_pml", "ob1", true);
    setenv("OMPI_MCA_opal_btl", "self,vader", true);
    setenv("OMPI_MCA_ompi_coll", "basic,libnbc,self", true);
    setenv("OMPI_MCA_ompi_osc", "sm", true);
    watch();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    watch();
}

int job_rank(void)
{
    return rank;
}

int job_size(void)
{
    return size;
}

void job_publish(const char *key, const void *bytes, size_t count)
{
    int rc;
    OPAL_MODEX_SEND_STRING(rc, BTL_IB_MODEX_SCOPE, (char *) key, bytes, count);
    if (0 != rc) {
        give_up("mpirun does not take this host's results");
    }
}

void job_meet(void)
{
    if (!mca_btl_ib_modex_exchange()) {
        give_up("mpirun does not pass on the other hosts' results");
    }
    watch();
}

void *job_fetch(int from, const char *key, size_t *count)
{
    opal_process_name_t name = {OPAL_PROC_MY_NAME.jobid, from};
    void *bytes = NULL;
    int rc;
    OPAL_MODEX_RECV_STRING(rc, key, &name, &bytes, count);
    if (0 != rc || NULL == bytes) {
        give_up("rank %d has sent no results; is it btl-ib-doctor?", from);
    }
    return bytes;
}

static table_t *const tables[] = {&report.hosts,   &report.settings, &report.ports,
                                  &report.cabling, &report.paths,    &report.findings};

enum {
    TABLE_COUNT = sizeof(tables) / sizeof(*tables)
};

/* Each table follows the number of its rows. */
static void publish_report(void)
{
    char *bytes;
    size_t count;
    FILE *stream = open_memstream(&bytes, &count);
    for (int i = 0; i < TABLE_COUNT && NULL != stream; ++i) {
        uint32_t rows = tables[i]->count;
        (void) fwrite(&rows, sizeof(rows), 1, stream);
        if (rows > 0) {
            (void) fwrite(tables[i]->rows, tables[i]->row_size, rows, stream);
        }
    }
    if (NULL == stream || 0 != fclose(stream)) {
        give_up("out of memory");
    }
    job_publish("btl_ib.doctor.report", bytes, count);
    free(bytes);
}

static void fetch_report(int from)
{
    size_t count;
    char *bytes = job_fetch(from, "btl_ib.doctor.report", &count);
    FILE *stream = fmemopen(bytes, count, "r");
    bool whole = NULL != stream;
    for (int i = 0; i < TABLE_COUNT && whole; ++i) {
        uint32_t rows;
        whole = 1 == fread(&rows, sizeof(rows), 1, stream) && rows <= count / tables[i]->row_size
                && (0 == rows
                    || rows == fread(add_rows(tables[i], rows), tables[i]->row_size, rows, stream));
    }
    if (!whole || EOF != fgetc(stream)) {
        give_up("rank %d runs another release of btl-ib-doctor", from);
    }
    (void) fclose(stream);
    free(bytes);
}

void job_leave(void)
{
    publish_report();
    job_meet();
    for (int from = 1; from < size && 0 == rank; ++from) {
        fetch_report(from);
    }
    MPI_Finalize();
    alarm(0);
}
