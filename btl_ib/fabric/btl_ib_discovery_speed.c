/* What a port can carry: the speed of its link, and the links of a bond behind it. */
#include "btl_ib/fabric/btl_ib_discovery.h"

#include "opal/util/argv.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    SPEED_NDR = 128,
    LINE_SIZE = 256
};

/* The first line of the device's first sysfs file that matches; empty if there is none. */
static void read_attribute(const mca_btl_ib_discovered_port_t *port, const char *pattern,
                           char line[LINE_SIZE])
{
    char path[IBV_SYSFS_PATH_MAX + 64];
    (void) snprintf(path, sizeof(path), "%s/%s", port->verbs_device->ibdev_path, pattern);
    glob_t found;
    FILE *file = 0 == glob(path, 0, NULL, &found) ? fopen(found.gl_pathv[0], "re") : NULL;
    globfree(&found);
    if (NULL == file || NULL == fgets(line, LINE_SIZE, file)) {
        line[0] = '\0';
    }
    if (NULL != file) {
        (void) fclose(file);
    }
    line[strcspn(line, "\n")] = '\0';
}

/* Unlike active_speed_ex, this needs no recent libibverbs. */
static uint32_t speed_in_sysfs(const mca_btl_ib_discovered_port_t *port)
{
    char name[32], rate[LINE_SIZE];
    (void) snprintf(name, sizeof(name), "ports/%d/rate", port->number);
    read_attribute(port, name, rate);
    return strtoul(rate, NULL, 10) * 1000;
}

/* Both fields are one-bit codes, as in ibv_devinfo. */
uint32_t mca_btl_ib_link_speed(const mca_btl_ib_discovered_port_t *port)
{
    const struct ibv_port_attr *attr = &port->attr;
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const uint32_t per_lane[] = {2000, 4000, 8000, 10000, 14000, 25000, 50000, 100000};
    unsigned width = __builtin_ffs(attr->active_width);
    unsigned speed = __builtin_ffs(attr->active_speed);
    uint32_t coded
        = (0 < width && width <= 5 ? lanes[width - 1] : 1) * per_lane[0 < speed ? speed - 1 : 0];
    /* The code for NDR also stands for anything faster. */
    uint32_t stated = SPEED_NDR == attr->active_speed ? speed_in_sysfs(port) : 0;
    return MAX(coded, stated);
}

/* An adapter that bonds its ports shows them as one, and gives each queue pair one of the links. */
int mca_btl_ib_link_count(const mca_btl_ib_discovered_port_t *port)
{
    char line[LINE_SIZE];
    read_attribute(port, "device/net/*/master/bonding/mode", line);
    if (BTL_IB_ROCE != port->fabric || NULL != strstr(line, "active-backup")) {
        return 1;
    }
    read_attribute(port, "device/net/*/master/bonding/slaves", line);
    char **members = opal_argv_split(line, ' ');
    int count = opal_argv_count(members);
    opal_argv_free(members);
    return MAX(count, 1);
}
