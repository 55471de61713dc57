/* The doctor's examinations. Each adds rows to the report. */
#ifndef DOCTOR_H
#define DOCTOR_H

#include "btl_ib/btl/btl_ib_params.h"
#include "btl_ib/connect/btl_ib_connect.h"
#include "btl_ib/core/btl_ib_start.h"
#include "tools/doctor/report.h"

typedef struct {
    bool json;
    int peers, timeout, slow_percent, least_bandwidth;
} options_t;

extern options_t options;

/* open_mpi.c: if jobs run in another Open MPI than the doctor does, judges that and returns true.
 */
bool examine_other_open_mpi(host_row_t *host);
/* False, after adding findings, if the doctor must not touch the structs of the loaded library. */
bool doctor_fits_library(void);

/* component.c: whether Open MPI finds ib, here and under mpirun, and can load it. */
void examine_components(host_row_t *host);
/* Whether Open MPI finds that component, built in or as a file. */
bool has_component(const char *framework, const char *name);

/* mpirun.c */
bool mpirun_is_ours(void);
/* Whether it gives its ranks a search path for components, and which. */
bool mpirun_sets_path(mca_btl_ib_text_t *path);

/* loading.c: returns whether the file would load, after adding a finding if not. */
bool examine_loading(int kind, const char *file);
/* Loads a file that has passed into the doctor itself, and registers its parameters. */
bool register_component(int kind, const char *file);

/* apart.c: runs `work` in a child with a time limit, and returns its wait status. */
int run_apart(int (*work)(const void *), const void *argument, mca_btl_ib_text_t *output);
/* Returns whether the command succeeded. */
bool run_command(const char *const *words, mca_btl_ib_text_t *output);

/* settings.c: fills in mca_btl_ib_settings. */
typedef struct {
    bool hold; /* they let ib run */
    /* The parameters of these names. */
    char btl[SENTENCE_SIZE], osc[SENTENCE_SIZE], pml[SENTENCE_SIZE], mtl[SENTENCE_SIZE];
} settings_verdict_t;

void examine_settings(const host_row_t *host, settings_verdict_t *settings);
/* Whether such a parameter allows that component, and whether it asks for it. */
bool selects(const char *list, const char *name);
bool names(const char *list, const char *name);

/* spelling.c */
void examine_spelling(const host_row_t *host);

/* choice.c: the first may start MPI in a child, and the second needs the list of ports. */
void examine_pml(const settings_verdict_t *settings, host_row_t *host);
void judge_choice(const settings_verdict_t *settings, host_row_t *host);

/* cache.c: whether the registration cache would be on. */
void examine_cache(host_row_t *host);

/* devices.c: what stands between the kernel's devices and libibverbs. */
void examine_devices(const mca_btl_ib_discovery_t *discovery);
/* The first line of a file in sysfs; empty if there is none. */
void read_attribute(const char *folder, const char *file, char *to, size_t size);

/* ports.c: opens the ports as a rank would. Leaves usable in `discovery` those that some rank uses.
 */
void examine_ports(mca_btl_ib_discovery_t *discovery, const settings_verdict_t *settings,
                   host_row_t *host);

/* job.c: the launcher carries all talk between hosts, so that no dead path can hold it up. */
bool is_under_mpirun(void);
bool leads_host(void);
void job_join(void);
int job_rank(void);
int job_size(void);
void job_publish(const char *key, const void *bytes, size_t count);
/* Waits for all ranks; what they have published can then be fetched. */
void job_meet(void);
/* The caller frees the result. */
void *job_fetch(int from, const char *key, size_t *count);
/* Brings all rows to rank 0, and leaves the job. */
void job_leave(void);

/* paths.c: every rank calls this; `discovery` is NULL unless it leads its host. */
void try_paths(mca_btl_ib_discovery_t *discovery);

/* probe.c: one connection of ib on one path, which fails over to no other. */
typedef struct {
    uint64_t address;
    uint32_t rkeys[BTL_IB_MAX_PORTS];
} probe_target_t;

int probe_open(probe_target_t *target, mca_btl_ib_cause_t *cause);
void probe_close(void);
/* Finds out which of the paths to the peer answer, within a few seconds. */
void probe_cabling(mca_btl_ib_peer_t *peer);
/* Fills in the row's measurements, or declares it dead, within twice the timeout. */
void probe(mca_btl_ib_peer_t *peer, const probe_target_t *target, mca_btl_ib_path_t path,
           path_row_t *row);

/* verdict.c: compares the paths of all hosts, and names the slow and the dead. */
void judge_paths(void);

#endif
