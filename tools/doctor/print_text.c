/* The report for people. */
#include "tools/doctor/report.h"

#include <string.h>

static void print_if_known(const char *label, const char *value)
{
    if ('\0' != value[0]) {
        printf(", %s %s", label, value);
    }
}

static void print_port(const port_row_t *port)
{
    static const char *const uses[] = {[UNUSED] = "not used",
                                       [STANDS_BY] = "stands by",
                                       [USED_BY_OTHER_RANKS] = "used by other ranks",
                                       [USED] = "used"};
    printf("  %s  %s: %s\n", port->name, uses[port->use], port->why);
    if ('\0' == port->state[0]) {
        return;
    }
    printf("    %s, %g Gb/s, %s", port->state, port->speed / 1000.0, port->link_layer);
    if (0 != strcmp(port->fabric, port->link_layer)) {
        printf(" (%s)", port->fabric);
    }
    printf(", MTU %d", port->mtu);
    if (0 != port->lid) {
        printf(", LID %d", port->lid);
    }
    print_if_known("GID", port->gid);
    print_if_known("partitions", port->partitions);
    printf("\n    locality: %s", port->distance);
    if (port->numa_node >= 0) {
        printf(", NUMA node %d", port->numa_node);
    }
    print_if_known("CPUs", port->cpus);
    printf("\n");
    for (int i = 0; i < BTL_IB_MAX_PORT_ADDRESSES && '\0' != port->addresses[i][0]; ++i) {
        printf("    address: %s\n", port->addresses[i]);
    }
}

static void print_host(const host_row_t *host)
{
    printf("Host %s, Open MPI %s\n", host->name, host->open_mpi);
    for (int kind = 0; kind < COMPONENT_KINDS; ++kind) {
        const component_row_t *component = &host->components[kind];
        if ('\0' == component->file[0]) {
            printf("  component: %s ib not found\n", frameworks[kind]);
        } else {
            printf("  component: %s ib, %s, %s\n", frameworks[kind], component->file,
                   component->loads ? "loads" : "does not load");
        }
    }
    if ('\0' != host->pml[0]) {
        printf("  mpirun would choose: pml %s, %s, %s\n", host->pml,
               host->components[BTL].chosen ? "btl ib" : "not btl ib",
               host->components[OSC].chosen ? "osc ib" : "not osc ib");
    }
    if (host->memlock_kib < 0) {
        printf("  locked memory: no limit\n");
    } else {
        printf("  locked memory: %lld KiB\n", (long long) host->memlock_kib);
    }
    printf("  registration cache: %s\n", host->cache);
    EACH_ROW (setting_row_t, setting, report.settings) {
        if (0 == strcmp(setting->host, host->name)) {
            printf("  setting: %s = %s (from %s)\n", setting->name, setting->value,
                   setting->source);
        }
    }
    EACH_ROW (port_row_t, port, report.ports) {
        if (0 == strcmp(port->host, host->name)) {
            print_port(port);
        }
    }
    printf("\n");
}

/* One line for each port and other host. */
static void print_cabling(void)
{
    const cable_row_t *last = NULL;
    printf("Cabling");
    EACH_ROW (cable_row_t, cable, report.cabling) {
        if (NULL == last || 0 != strcmp(cable->from.host, last->from.host)
            || 0 != strcmp(cable->from.port, last->from.port)
            || 0 != strcmp(cable->to.host, last->to.host)) {
            printf("\n  %s %s reaches %s%s", cable->from.host, cable->from.port,
                   '\0' == cable->to.port[0] ? "no port of " : "", cable->to.host);
        }
        if ('\0' != cable->to.port[0]) {
            printf(" %s", cable->to.port);
        }
        last = cable;
    }
    printf("\n\n");
}

static void print_paths(void)
{
    printf("Paths\n");
    EACH_ROW (path_row_t, path, report.paths) {
        const char *gap = '\0' != path->from.port[0] ? " " : "";
        printf("  %-4s  %s%s%s -> %s%s%s", verdict_name(path->verdict), path->from.host, gap,
               path->from.port, path->to.host, gap, path->to.port);
        if (PATH_DEAD != path->verdict) {
            printf("  %u Mbit/s, round trip %.1f us", path->bandwidth,
                   path->round_trip_ns / 1000.0);
        }
        printf("\n");
    }
    printf("\n");
}

void print_text(void)
{
    EACH_ROW (host_row_t, host, report.hosts) {
        print_host(host);
    }
    if (report.cabling.count > 0) {
        print_cabling();
    }
    if (report.paths.count > 0) {
        print_paths();
    }
    int counts[UNKNOWN] = {0};
    EACH_ROW (finding_row_t, finding, report.findings) {
        printf("%s: %s: %s\n  %s\n", severity_name(finding->severity), finding->host,
               finding->problem, finding->cure);
        ++counts[finding->severity];
    }
    if (NOTE == worst_finding()) {
        printf("No problem found.\n");
    } else {
        printf("%d error%s, %d warning%s.\n", counts[ERROR], 1 == counts[ERROR] ? "" : "s",
               counts[WARNING], 1 == counts[WARNING] ? "" : "s");
    }
}
