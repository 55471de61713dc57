/* How far an adapter is from the CPUs that this process may run on. */
#include "opal_config.h"

#include "btl_ib/fabric/btl_ib_discovery.h"

#include "opal/constants.h"
#include "opal/mca/hwloc/base/base.h"

#include <hwloc/glibc-sched.h>
#include <hwloc/linux.h>
#include <hwloc/openfabrics-verbs.h>
#include <sched.h>

static bool find_device_cpus(hwloc_topology_t topology, struct ibv_device *device,
                             hwloc_cpuset_t cpus)
{
    /* The launcher's topology may hold the adapter, or may have no I/O objects at all. */
    hwloc_obj_t object = hwloc_ibv_get_device_osdev_by_name(topology, ibv_get_device_name(device));
    if (NULL != object) {
        return 0
               == hwloc_bitmap_copy(cpus, hwloc_get_non_io_ancestor_obj(topology, object)->cpuset);
    }
    /* A software device has no such file, and is then as near as any. */
    char path[IBV_SYSFS_PATH_MAX + 32];
    (void) snprintf(path, sizeof(path), "%s/device/local_cpus", device->ibdev_path);
    return 0 == hwloc_linux_read_path_as_cpumask(path, cpus) && !hwloc_bitmap_iszero(cpus);
}

static int distance_between(hwloc_topology_t topology, hwloc_cpuset_t ours, hwloc_cpuset_t its)
{
    if (hwloc_bitmap_intersects(ours, its)) {
        return BTL_IB_NEAR;
    }
    hwloc_obj_t package = NULL;
    while (NULL != (package = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PACKAGE, package))) {
        if (hwloc_bitmap_intersects(package->cpuset, ours)
            && hwloc_bitmap_intersects(package->cpuset, its)) {
            return BTL_IB_SAME_PACKAGE;
        }
    }
    return BTL_IB_FAR;
}

int mca_btl_ib_distance(struct ibv_device *device)
{
    cpu_set_t binding;
    if (OPAL_SUCCESS != opal_hwloc_base_get_topology()
        || 0 != sched_getaffinity(0, sizeof(binding), &binding)) {
        return BTL_IB_NEAR;
    }
    int distance = BTL_IB_NEAR;
    hwloc_cpuset_t ours = hwloc_bitmap_alloc();
    hwloc_cpuset_t its = hwloc_bitmap_alloc();
    if (NULL != ours && NULL != its && find_device_cpus(opal_hwloc_topology, device, its)) {
        hwloc_cpuset_from_glibc_sched_affinity(opal_hwloc_topology, ours, &binding,
                                               sizeof(binding));
        distance = distance_between(opal_hwloc_topology, ours, its);
    }
    hwloc_bitmap_free(ours);
    hwloc_bitmap_free(its);
    return distance;
}
