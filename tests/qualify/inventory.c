/* Prints this host's system and adapters, in lines of fields with tabs between them:
 *   system HOST KERNEL MACHINE DISTRIBUTION PROCESSOR CPUS LIBIBVERBS
 *   adapter HOST DEVICE DRIVER VENDOR:PART BOARD FIRMWARE */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    TEXT_SIZE = 512
};

/* The value on the file's first line that starts with the key, as a field. */
static void print_value(const char *path, const char *key)
{
    char line[TEXT_SIZE];
    const char *value = NULL;
    FILE *file = fopen(path, "r");
    while (NULL != file && NULL == value && NULL != fgets(line, sizeof(line), file)) {
        value = 0 == strncmp(line, key, strlen(key)) ? line + strlen(key) : NULL;
    }
    value = NULL == value ? "-" : value + strspn(value, "\t :\"");
    printf("\t%.*s", (int) strcspn(value, "\t\"\n"), value);
    if (NULL != file) {
        (void) fclose(file);
    }
}

/* The last two numbers of the library's real name are the release of rdma-core. */
static void print_library(void)
{
    Dl_info library;
    char path[PATH_MAX];
    const void *function = dlsym(RTLD_NEXT, "ibv_get_sysfs_path");
    bool found = 0 != dladdr(function, &library) && NULL != realpath(library.dli_fname, path);
    printf("\t%s", found ? basename(path) : "-");
}

static void print_adapter(const char *host, struct ibv_device *device)
{
    char path[TEXT_SIZE];
    printf("adapter\t%s\t%s", host, ibv_get_device_name(device));
    (void) snprintf(path, sizeof(path), "%s/device/uevent", device->ibdev_path);
    print_value(path, "DRIVER=");

    struct ibv_device_attr attr;
    struct ibv_context *context = ibv_open_device(device);
    bool answers = NULL != context && 0 == ibv_query_device(context, &attr);
    printf("\t%04x:%04x", answers ? attr.vendor_id : 0, answers ? attr.vendor_part_id : 0);
    (void) snprintf(path, sizeof(path), "%s/board_id", device->ibdev_path);
    print_value(path, "");
    printf("\t%.*s\n", (int) sizeof(attr.fw_ver), answers ? attr.fw_ver : "it does not answer");
    if (NULL != context) {
        (void) ibv_close_device(context);
    }
}

int main(void)
{
    /* Whole lines, so that mpirun does not mix those of two hosts. */
    (void) setvbuf(stdout, NULL, _IOLBF, 0);
    struct utsname system;
    char host[TEXT_SIZE] = "";
    if (0 != uname(&system) || 0 != gethostname(host, sizeof(host) - 1)) {
        perror("inventory");
        return EXIT_FAILURE;
    }
    printf("system\t%s\t%s\t%s", host, system.release, system.machine);
    print_value("/etc/os-release", "PRETTY_NAME=");
    print_value("/proc/cpuinfo", "model name");
    printf("\t%ld", sysconf(_SC_NPROCESSORS_ONLN));
    print_library();
    printf("\n");

    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    for (int i = 0; i < count; i++) {
        print_adapter(host, devices[i]);
    }
    if (NULL != devices) {
        ibv_free_device_list(devices);
    }
    return EXIT_SUCCESS;
}
