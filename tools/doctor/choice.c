/* Which PML mpirun would choose under the present settings, and what that leaves to ib. */
#include "tools/doctor/doctor.h"

#include "ompi/mca/pml/base/base.h"

#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

/* Whether some PML might win, whose bid depends on the hardware. */
static bool is_open_race(const settings_verdict_t *settings)
{
    static const struct {
        const char *name, *device;
    } mtls[] = {{"ofi", "/"}, {"portals4", "/"}, {"psm2", "/dev/hfi1_0"}, {"psm", "/dev/ipath"}};
    bool has_mtl = false;
    for (size_t i = 0; i < sizeof(mtls) / sizeof(*mtls); ++i) {
        has_mtl |= selects(settings->mtl, mtls[i].name) && has_component("mtl", mtls[i].name)
                   && 0 == access(mtls[i].device, F_OK);
    }
    return (has_mtl && selects(settings->pml, "cm"))
           || (selects(settings->pml, "ucx") && has_component("pml", "ucx"))
           || (names(settings->pml, "ib") && selects(settings->pml, "ob1"));
}

/* With these, the child would take its parent's place in the job. */
static void forget_launcher(void)
{
    static const char *const prefixes[]
        = {"PMIX_NAMESPACE", "PMIX_RANK",     "PMIX_ID",      "PMIX_SERVER_",  "PMI_",
           "SLURM_",         "OMPI_MCA_orte", "OMPI_MCA_ess", "OMPI_MCA_pmix", "OMPI_COMM_WORLD_"};
    char **kept = environ;
    for (char **entry = environ; NULL != *entry; ++entry) {
        bool keep = true;
        for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); ++i) {
            keep &= 0 != strncmp(*entry, prefixes[i], strlen(prefixes[i]));
        }
        if (keep) {
            *kept++ = *entry;
        }
    }
    *kept = NULL;
}

/* Runs in a child, as a job of one rank, and prints only the winner. */
static int hold_race(const void *unused)
{
    (void) unused;
    int result = dup(STDOUT_FILENO);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    (void) dup2(nowhere, STDOUT_FILENO);
    (void) dup2(nowhere, STDERR_FILENO);
    forget_launcher();
    setenv("OMPI_MCA_ess_singleton_isolated", "1", true);
    setenv("OMPI_MCA_opal_btl", "self", true);
    setenv("OMPI_MCA_ompi_coll", "basic,libnbc,self", true);
    setenv("OMPI_MCA_ompi_osc", "sm", true);
    MPI_Init(NULL, NULL);
    dprintf(result, "%s", mca_pml_base_selected_component.pmlm_version.mca_component_name);
    return MPI_Finalize();
}

void examine_pml(const settings_verdict_t *settings, host_row_t *host)
{
    mca_btl_ib_text_t winner;
    if (is_open_race(settings)) {
        (void) run_apart(hold_race, NULL, &winner);
        PUT(host->pml, "%s", winner.text);
        if (0 == winner.length) {
            add_finding(NOTE, "settings", "Run a job with --mca pml_base_verbose 10 to see it.",
                        "MPI does not start here in a single process, so the PML that Open MPI "
                        "would choose is unknown");
        }
    } else if (names(settings->pml, "ib")) {
        PUT(host->pml, "%s", host->components[PML].loads ? "ib" : "");
    } else if (selects(settings->pml, "ob1")) {
        PUT(host->pml, "ob1");
    }
}

void judge_choice(const settings_verdict_t *settings, host_row_t *host)
{
    bool has_port = false;
    EACH_ROW (port_row_t, port, report.ports) {
        has_port |= UNUSED != port->use;
    }
    component_row_t *ours = host->components;
    ours[PML].chosen = 0 == strcmp(host->pml, "ib");
    bool uses_btls = ours[PML].chosen || 0 == strcmp(host->pml, "ob1");
    ours[BTL].chosen = ours[BTL].loads && has_port && uses_btls;
    ours[OSC].chosen = ours[OSC].loads && selects(settings->osc, "ib")
                       && (ours[BTL].chosen || names(settings->osc, "ib"));
    if (ours[BTL].loads && has_port && !uses_btls && '\0' != host->pml[0]) {
        add_finding(WARNING, "settings", "To use ib, set the parameter pml to ib or ob1.",
                    "this Open MPI prefers pml %s, so no message would go through ib", host->pml);
    }
}
