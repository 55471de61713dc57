/* The Open MPI that will run the job, which need not be the one that the doctor has loaded. */
#include "tools/doctor/doctor.h"

#include "btl_ib/btl/btl_ib_abi_mpi.h"

#include "opal/mca/installdirs/installdirs.h"

#define BUILD_FOR_IT                                                                               \
    "Build and install btl_ib against that Open MPI, or put the right one first on PATH."

/* Copies the rest of the first line that has `mark`. */
static bool find_line(const mca_btl_ib_text_t *text, const char *mark, char to[SENTENCE_SIZE])
{
    const char *rest = strstr(text->text, mark);
    rest = NULL != rest ? rest + strlen(mark) : NULL;
    put_text(to, SENTENCE_SIZE, "%.*s", NULL != rest ? (int) strcspn(rest, "\n") : 0,
             NULL != rest ? rest : "");
    return NULL != rest;
}

/* mpirun puts its own folder first on the ranks' PATH. A compute node need not have ompi_info. */
static bool find_libdir(char libdir[SENTENCE_SIZE])
{
    mca_btl_ib_text_t said;
    return run_command((const char *[]){"ompi_info", "--path", "libdir", "--parsable", NULL}, &said)
           && find_line(&said, "path:libdir:", libdir);
}

/* Its ompi_info loads the components as its ranks do. */
static void ask_ompi_info(const char *libdir, host_row_t *host)
{
    static const char script[]
        = "ompi_info --parsable 2>&1 | "
          "grep -E '^(btl/ib: |ompi:version:full:|mca:[a-z]+:ib:version:\"?component)'";
    mca_btl_ib_text_t said;
    char line[SENTENCE_SIZE];
    (void) run_command((const char *[]){"/bin/sh", "-c", script, NULL}, &said);
    (void) find_line(&said, "ompi:version:full:", line);
    PUT(host->open_mpi, "%s", line);
    mca_btl_ib_text_t missing = {0};
    for (int kind = 0; kind < COMPONENT_KINDS; ++kind) {
        char mark[NAME_SIZE];
        PUT(mark, "mca:%s:ib:", frameworks[kind]);
        host->components[kind].loads = NULL != strstr(said.text, mark);
        if (host->components[kind].loads) {
            PUT(host->components[kind].file, "listed by ompi_info");
        } else {
            mca_btl_ib_append(&missing, "%s%s ib", missing.length > 0 ? ", " : "",
                              frameworks[kind]);
        }
    }
    if (missing.length > 0) {
        bool declines = find_line(&said, "btl/ib: ", line);
        add_finding(ERROR, "component", BUILD_FOR_IT,
                    "jobs run in the Open MPI %s of %s, which does not load %s%s%s", host->open_mpi,
                    libdir, missing.text, declines ? ": " : "", line);
    }
}

bool examine_other_open_mpi(host_row_t *host)
{
    char libdir[SENTENCE_SIZE];
    if (!find_libdir(libdir) || 0 == strcmp(libdir, opal_install_dirs.libdir)) {
        return false;
    }
    ask_ompi_info(libdir, host);
    add_finding(WARNING, "component", "Run the btl-ib-doctor that was built against that one.",
                "the settings shown are those of the Open MPI in %s, but jobs run in that of %s",
                opal_install_dirs.libdir, libdir);
    return true;
}

bool doctor_fits_library(void)
{
    const char *difference = mca_btl_ib_abi_opal_difference();
    difference = NULL != difference ? difference : mca_btl_ib_abi_mpi_difference();
    if (NULL == difference) {
        return true;
    }
    char libdir[SENTENCE_SIZE];
    if (leads_host() && find_libdir(libdir)) {
        ask_ompi_info(libdir, &(host_row_t){0});
    }
    add_finding(ERROR, "component", BUILD_FOR_IT,
                "btl-ib-doctor was built for another Open MPI than the one that it has loaded (%s "
                "differs), and can examine nothing else",
                difference);
    return false;
}
