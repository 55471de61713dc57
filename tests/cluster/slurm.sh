# shellcheck shell=bash disable=SC2016,SC2154 # the guests expand the scripts, and job.sh sets "rig"
# A cluster of the rig's guests, set up as docs/cluster.md says, with Debian's Slurm.
# shellcheck source=tests/port/lib.sh
source "$TOP/tests/port/lib.sh"

on_both() {
    on_host 1 "$@"
    on_host 2 "$@"
}

# cluster FUNCTION [ARGUMENT...]: a case on that cluster.
cluster() {
    on_rig slurm in_cluster "$@"
}
holds rig cluster

in_cluster() {
    "$TOP/tests/port/root" slurm make -s -C "$BUILD" install "DESTDIR=$WORK/installed" >/dev/null
    on_both cp -r installed/. /
    on_both sh -c 'printf "\npml = ib\n" >>/etc/openmpi/openmpi-mca-params.conf'
    default_mca opal_mca_base_component_path
    default_mca pml
    default_mca btl
    start_slurm
    "$@"
}

start_slurm() {
    cat >slurm.conf <<'END'
ClusterName=rig
SlurmctldHost=n1
SlurmUser=root
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmdLogFile=/run/slurmd.log
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
PropagateResourceLimitsExcept=MEMLOCK
NodeName=n[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
    on_both sh -ec 'cp slurm.conf /etc/slurm/
        /rig/busybox mount -t tmpfs tmpfs /run
        echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf # v2 needs systemd
        install -d -o munge /run/munge
        setpriv --reuid munge --regid munge --clear-groups munged'
    on_host 1 slurmctld
    start_slurmd unlimited
}

# start_slurmd KIB: anew on both hosts, with the locked-memory limit that a service would give it.
start_slurmd() {
    on_both bash -ec 'if [[ -e /run/slurmd.pid ]]; then
            pid=$(</run/slurmd.pid) && kill "$pid"
            while ps -o stat= -p "$pid" | grep -qv Z; do sleep 0.2; done
        fi
        ulimit -l "$0"
        slurmd || { cat /run/slurmd.log && exit 1; }' "$1"
    on_host 1 timeout 120 sh -c 'until [ "$(sinfo -h -o "%D %t")" = "2 idle" ]; do sleep 1; done'
}

# Later jobs start by srun, as an ordinary user whose own locked-memory limit is too low for ib.
use_srun() {
    # shellcheck disable=SC2317 # mpi_start calls it
    choose_launcher() {
        local name
        launch=("$rig" on --user --memlock 64 n1 env)
        for name in "${!mca_defaults[@]}"; do
            launch+=("OMPI_MCA_$name=${mca_defaults[$name]}")
        done
        ((ranks == hosts)) || launch+=(OMPI_MCA_mpi_yield_when_idle=1)
        launch+=(timeout --foreground --kill-after=10 "$job_limit" srun --mpi=pmix -N "$hosts" -n "$ranks")
    }
}

expect_json() {
    jq -e "$1" "$OUT" >/dev/null || fail "the doctor's report does not satisfy: $1"
}

# doctor_sees_both_hosts [MPI_RUN_ARGUMENT...] DOCTOR: one report, with both rails in both directions.
doctor_sees_both_hosts() {
    mpi_try "$@" --json --slow 0
    expect_status 0
    expect_lines 1 '"status": "ok"'
    expect_json '[.hosts[] | select(.pml == "ib" and .memlock_kib == null and
        .registration_cache == "monitored") | .host] == ["n1", "n2"]'
    expect_json '[.paths[].verdict] == ["ok", "ok", "ok", "ok"]'
}

# expect_job PML [MPI_RUN_ARGUMENT...]
expect_job() {
    default_mca pml_base_verbose 10
    suite_job "${@:2}" -- p2p.replace datatypes.large collectives.alltoall rma.passive remap.munmap
    default_mca pml_base_verbose
    expect_lines "$RANKS" "select: component $1 selected"
    expect_report get_bytes -gt 1000000
    expect_report atomics -gt 0
    expect_quiet
}
