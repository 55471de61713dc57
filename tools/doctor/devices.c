/* libibverbs leaves out, without a word, a device whose file or provider is missing. */
#include "tools/doctor/doctor.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <unistd.h>

#define NO_FILE_CURE                                                                               \
    "udev makes it: install rdma-core. A container needs the files of /dev/infiniband passed in."

void read_attribute(const char *folder, const char *file, char *to, size_t size)
{
    char path[PATH_MAX];
    PUT(path, "%s/%s", folder, file);
    FILE *stream = fopen(path, "re");
    if (NULL == stream || NULL == fgets(to, (int) size, stream)) {
        to[0] = '\0';
    }
    to[strcspn(to, "\n")] = '\0';
    if (NULL != stream) {
        (void) fclose(stream);
    }
}

static glob_t list_class(const char *class)
{
    const char *sysfs = getenv("SYSFS_PATH"); /* as libibverbs does */
    char pattern[PATH_MAX];
    PUT(pattern, "%s/class/%s/*", NULL != sysfs ? sysfs : "/sys", class);
    glob_t found = {0};
    (void) glob(pattern, 0, NULL, &found);
    return found;
}

static const char *last_part(const char *path)
{
    return strrchr(path, '/') + 1;
}

static bool find_verbs_file(const char *device, char *name, size_t size)
{
    glob_t folders = list_class("infiniband_verbs");
    name[0] = '\0';
    for (size_t i = 0; i < folders.gl_pathc; ++i) {
        char owner[NAME_SIZE];
        read_attribute(folders.gl_pathv[i], "ibdev", owner, sizeof(owner));
        if (0 == strcmp(owner, device)) {
            put_text(name, size, "%s", last_part(folders.gl_pathv[i]));
        }
    }
    globfree(&folders);
    return '\0' != name[0];
}

/* Opens it, since a container's rules do not show in the file's mode. */
static bool file_opens(const char *name, const char *user, const char *cure_if_missing)
{
    char path[PATH_MAX];
    PUT(path, "/dev/infiniband/%s", name);
    FILE *stream = fopen(path, "r+e");
    if (NULL != stream) {
        (void) fclose(stream);
        return true;
    }
    add_finding(WARNING, "device-file",
                ENOENT == errno
                    ? cure_if_missing
                    : "Let all users read and write it (mode 0666), as the udev rules of "
                      "rdma-core do. A container must also be allowed the device.",
                "%s, which %s needs, cannot be opened: %s", path, user, strerror(errno));
    return false;
}

static void report_missing_provider(const char *folder)
{
    char link[PATH_MAX];
    PUT(link, "%s/device/driver", folder);
    char *driver = realpath(link, NULL);
    add_finding(WARNING, "provider",
                "Install ibverbs-providers (Debian) or libibverbs (Red Hat, SUSE) for this "
                "architecture, and see that /etc/libibverbs.d names the provider.",
                "the kernel has the device %s%s%s, but libibverbs has no provider for it",
                last_part(folder), NULL != driver ? " of the driver " : "",
                NULL != driver ? last_part(driver) : "");
    free(driver);
}

static void examine_device(const mca_btl_ib_discovery_t *discovery, const char *folder)
{
    const char *device = last_part(folder);
    bool listed = false;
    for (int i = 0; i < discovery->port_count; ++i) {
        if (0 == strcmp(device, ibv_get_device_name(discovery->ports[i].verbs_device))) {
            if (NULL != discovery->ports[i].context) {
                return;
            }
            listed = true;
        }
    }
    char file[NAME_SIZE];
    if (!find_verbs_file(device, file, sizeof(file))) {
        add_finding(WARNING, "device-file", "Run modprobe ib_uverbs, as root.",
                    "the kernel has the device %s, but does not offer it to programs", device);
    } else if (file_opens(file, device, NO_FILE_CURE) && !listed) {
        report_missing_provider(folder);
    }
}

static bool needs_rdma_cm(const mca_btl_ib_discovery_t *discovery)
{
    for (int i = 0; i < discovery->port_count; ++i) {
        if ('\0' == discovery->ports[i].passed_over[0]
            && BTL_IB_METHOD_RDMACM == discovery->ports[i].method) {
            return true;
        }
    }
    return false;
}

/* These are warnings: whether a port remains is examine_ports' to say. */
void examine_devices(const mca_btl_ib_discovery_t *discovery)
{
    glob_t devices = list_class("infiniband");
    for (size_t i = 0; i < devices.gl_pathc; ++i) {
        examine_device(discovery, devices.gl_pathv[i]);
    }
    if (devices.gl_pathc > 0 && needs_rdma_cm(discovery)) {
        (void) file_opens("rdma_cm", "connecting by rdma_cm",
                          "Run modprobe rdma_ucm, as root. Then " NO_FILE_CURE);
    }
    globfree(&devices);
}
