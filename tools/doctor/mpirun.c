/* What a job would meet that the doctor alone does not: the mpirun on PATH. */
#include "tools/doctor/doctor.h"

bool mpirun_is_ours(void)
{
    static const char name[] = "(Open MPI) ";
    mca_btl_ib_text_t said;
    /* A compute node need not have one. */
    if (!run_command((const char *[]){"mpirun", "--version", NULL}, &said)) {
        return false;
    }
    char ours[NAME_SIZE];
    PUT(ours, "%s%d.%d.", name, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
    if (NULL != strstr(said.text, ours)) {
        return true;
    }
    add_finding(WARNING, "component",
                "Put the right Open MPI first on PATH, or build btl_ib against the one that is.",
                "btl_ib was built for Open MPI %d.%d, but the mpirun on PATH says \"%.*s\"",
                OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, (int) strcspn(said.text, "\n"), said.text);
    return false;
}

/* Which files mpirun reads, and which of them wins, is its own affair; so it is asked. */
bool mpirun_sets_path(mca_btl_ib_text_t *path)
{
    static const char mark[] = "search path=";
    static const char script[] = "echo \"search path=${OMPI_MCA_opal_mca_base_component_path-"
                                 "$OMPI_MCA_mca_base_component_path}\"";
    /* One shell on this host, even inside a batch job or with a default hostfile. */
    static const char *const command[] = {"mpirun",
                                          "--allow-run-as-root",
                                          "--prtemca",
                                          "ras",
                                          "^slurm,pbs,lsf,gridengine",
                                          "--prtemca",
                                          "prte_default_hostfile",
                                          "/dev/null",
                                          "--bind-to",
                                          "none",
                                          "-n",
                                          "1",
                                          "/bin/sh",
                                          "-c",
                                          script,
                                          NULL};
    if (OPAL_MAJOR_VERSION < 5) {
        return false; /* earlier ones pass on only the user's own setting */
    }
    mca_btl_ib_text_t said;
    const char *value = run_command(command, &said) ? strstr(said.text, mark) : NULL;
    if (NULL == value) {
        add_finding(NOTE, "component",
                    "Run btl-ib-doctor under mpirun to be sure that ranks find ib.",
                    "mpirun could not start a process here to show its search path");
        return false;
    }
    value += strlen(mark);
    mca_btl_ib_append(path, "%.*s", (int) strcspn(value, "\n"), value);
    return path->length > 0;
}
