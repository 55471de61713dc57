/* btl-ib-doctor: says whether ib can run here, and if not, what to do. */
#include "tools/doctor/doctor.h"

#include "opal/mca/hwloc/base/base.h"
#include "opal/runtime/opal.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <unistd.h>

options_t options = {.peers = 16, .timeout = 10, .slow_percent = 50};

static const char usage[]
    = "Usage: btl-ib-doctor [OPTION]...\n"
      "   or: mpirun [MPIRUN_OPTION]... btl-ib-doctor [OPTION]...\n"
      "Checks whether Open MPI's ib transport can run on this host under the current\n"
      "settings. Under mpirun it checks every host, and tries the paths between them.\n"
      "\n"
      "  --json                 print the report as JSON\n"
      "  --help, --version\n"
      "Under mpirun:\n"
      "  --peers N              each host tries at most N others (16)\n"
      "  --timeout SECONDS      a path that is silent for so long is dead (10)\n"
      "  --slow PERCENT         a path below this share of its like is slow (50)\n"
      "  --min-bandwidth MBITS  so is a path below this many Mbit/s (0)\n"
      "\n"
      "Exit status: 0 healthy, 1 warnings, 2 errors, 3 the check itself failed.\n";

static int number(const char *option, int least, int most)
{
    int value;
    if (!mca_btl_ib_parse_number(optarg, &value) || value < least || value > most) {
        give_up("--%s takes a whole number from %d to %d, not \"%s\"", option, least, most, optarg);
    }
    return value;
}

static int finish(int status)
{
    if (0 != fflush(stdout) || ferror(stdout)) {
        give_up("cannot write the report: %s", strerror(errno));
    }
    return status;
}

static void read_options(int argc, char **argv)
{
    static const struct option known[] = {{"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'},
                                          {"peers", required_argument, NULL, 'p'},
                                          {"timeout", required_argument, NULL, 't'},
                                          {"slow", required_argument, NULL, 's'},
                                          {"min-bandwidth", required_argument, NULL, 'b'},
                                          {0}};
    for (int option, at = 0; - 1 != (option = getopt_long(argc, argv, "h", known, &at));) {
        switch (option) {
        case 'j':
            options.json = true;
            break;
        case 'p':
            options.peers = number(known[at].name, 0, INT_MAX);
            break;
        case 't':
            options.timeout = number(known[at].name, 1, 3600);
            break;
        case 's':
            options.slow_percent = number(known[at].name, 0, 100);
            break;
        case 'b':
            options.least_bandwidth = number(known[at].name, 0, INT_MAX);
            break;
        case 'h':
            (void) fputs(usage, stdout);
            exit(finish(0));
        case 'V':
            printf("btl-ib-doctor %s, for Open MPI %d.%d.%d\n", BTL_IB_RELEASE, OPAL_MAJOR_VERSION,
                   OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION);
            exit(finish(0));
        default:
            give_up("--help lists the options");
        }
    }
    if (optind < argc) {
        give_up("unexpected argument \"%s\"; --help lists the options", argv[optind]);
    }
}

/* Open MPI would ask the launcher for it, and 5.0 crashes if there is none. */
static void load_topology(void)
{
    if (0 != hwloc_topology_init(&opal_hwloc_topology)
        || 0 != hwloc_topology_load(opal_hwloc_topology)) {
        give_up("hwloc cannot read this host's topology; try lstopo");
    }
}

static int print_report(void)
{
    if (options.json) {
        print_json();
    } else {
        print_text();
    }
    return finish(worst_finding());
}

/* This comes before MPI_Init: it forks, and reads settings that joining the job overrides. */
static host_row_t *examine_open_mpi(settings_verdict_t *settings)
{
    host_row_t *host = add_rows(&report.hosts, 1);
    PUT(host->name, "%s", this_host);
    bool is_other = examine_other_open_mpi(host);
    if (!is_other) {
        examine_components(host);
    }
    examine_settings(host, settings);
    if (!is_other) {
        examine_pml(settings, host);
    }
    examine_cache(host);
    return host;
}

int main(int argc, char **argv)
{
    read_options(argc, argv);
    (void) gethostname(this_host, sizeof(this_host) - 1);
    if (!doctor_fits_library()) {
        return leads_host() ? print_report() : 0;
    }
    if (OPAL_SUCCESS != opal_init_util(&argc, &argv)) {
        give_up("Open MPI's library does not start; try ompi_info");
    }
    PUT(this_host, "%s", mca_btl_ib_host());
    settings_verdict_t settings = {0};
    host_row_t *host = leads_host() ? examine_open_mpi(&settings) : NULL;
    if (is_under_mpirun()) {
        job_join();
        PUT(this_host, "%s", mca_btl_ib_host());
    } else {
        load_topology();
    }

    mca_btl_ib_discovery_t *discovery = NULL;
    if (NULL != host) {
        discovery = mca_btl_ib_discover();
        if (NULL == discovery) {
            give_up("out of memory");
        }
        examine_devices(discovery);
        examine_ports(discovery, &settings, host);
        judge_choice(&settings, host);
    }
    if (is_under_mpirun()) {
        try_paths(discovery);
    }
    if (NULL != discovery) {
        mca_btl_ib_discovery_free(discovery);
    }

    if (is_under_mpirun()) {
        job_leave();
        if (0 != job_rank()) {
            return 0; /* or mpirun would end rank 0 before it has printed */
        }
        judge_paths();
    }
    return print_report();
}
