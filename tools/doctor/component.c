/* Whether Open MPI finds the component, and if not, why. */
#include "tools/doctor/doctor.h"

#include "opal/mca/base/base.h"
#include "opal/mca/base/mca_base_component_repository.h"
#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal.h"
#include "opal/util/argv.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

#define FILE_NAME "mca_btl_ib.so"

/* Where a search along a path ends. */
typedef struct {
    char file[PATH_MAX];     /* the first on the path; empty if there is none */
    char dead_end[PATH_MAX]; /* an unreadable folder before it, at which Open MPI stops looking */
} search_t;

static bool holds_component(const char *folder, char file[PATH_MAX])
{
    put_text(file, PATH_MAX, "%s/" FILE_NAME, NULL != folder ? folder : "");
    if (NULL == folder || 0 != access(file, F_OK)) {
        file[0] = '\0';
    }
    return '\0' != file[0];
}

static const char *expand(const char *folder)
{
    if (0 == strcmp(folder, "SYSTEM_DEFAULT") || 0 == strcmp(folder, "SYS_DEFAULT")) {
        return mca_base_system_default_path;
    }
    bool home = 0 == strcmp(folder, "USER_DEFAULT") || 0 == strcmp(folder, "USR_DEFAULT");
    return home && NULL != mca_base_user_default_path ? mca_base_user_default_path : folder;
}

static search_t search(const char *path)
{
    search_t result = {0};
    char **folders = opal_argv_split(path, ':');
    for (int i = 0; i < opal_argv_count(folders); ++i) {
        const char *folder = expand(folders[i]);
        DIR *listing = opendir(folder);
        if (NULL != listing) {
            closedir(listing);
        } else if ('\0' == result.dead_end[0]) {
            PUT(result.dead_end, "%s", folder);
        }
        if (holds_component(folder, result.file)) {
            break;
        }
    }
    opal_argv_free(folders);
    return result;
}

/* Asks Open MPI's own scan. The result lacks the file's extension. */
static const char *scanned_file(const char *framework, const char *name)
{
    opal_list_t *found;
    mca_base_framework_t wanted = {.framework_name = (char *) framework};
    if (OPAL_SUCCESS == mca_base_component_repository_get_components(&wanted, &found)) {
        mca_base_component_repository_item_t *item;
        OPAL_LIST_FOREACH (item, found, mca_base_component_repository_item_t) {
            if (0 == strcmp(item->ri_name, name)) {
                return item->ri_path;
            }
        }
    }
    return NULL;
}

static bool is_built_in(const char *framework, const char *name)
{
    char symbol[NAME_SIZE];
    PUT(symbol, "%s_%s_base_framework", 0 == strcmp(framework, "btl") ? "opal" : "ompi", framework);
    const mca_base_framework_t *found = dlsym(RTLD_DEFAULT, symbol);
    return NULL != found && mca_btl_ib_is_built_in(found, name);
}

bool has_component(const char *framework, const char *name)
{
    return is_built_in(framework, name) || NULL != scanned_file(framework, name);
}

static void append_path_cure(mca_btl_ib_text_t *cure, const char *file)
{
    int length = (int) (strlen(file) - strlen("/" FILE_NAME));
    mca_btl_ib_append(cure,
                      "Put the line \"opal_mca_base_component_path = %.*s:SYSTEM_DEFAULT\" in "
                      "~/.openmpi/mca-params.conf, or give mpirun that name and value with --mca.",
                      length, file);
}

static void report_hidden(const char *file, const char *path)
{
    mca_btl_ib_text_t cure = {0};
    append_path_cure(&cure, file);
    add_finding(ERROR, "component", cure.text,
                "%s is installed, but mpirun hides it: the ranks get the search path %s", file,
                path);
}

/* Debian's mpirun 5 hands the ranks PMIx's setting of the same name. */
static bool comes_from_pmix(const char *path)
{
    const char *inherited = getenv("OMPI_MCA_mca_base_component_path");
    return is_under_mpirun() && NULL != inherited && 0 == strcmp(inherited, path)
           && NULL != strstr(path, "/pmix");
}

static void explain_absence(void)
{
    const char *path = NULL != mca_base_component_path ? mca_base_component_path : "";
    search_t found = search(path);
    mca_btl_ib_text_t cure = {0};
    if ('\0' != found.file[0]) {
        append_path_cure(&cure, found.file);
        add_finding(ERROR, "component", cure.text,
                    "%s is on the search path, but Open MPI stops looking at %s, a folder that is "
                    "missing or unreadable",
                    found.file, found.dead_end);
    } else if (!holds_component(BTL_IB_COMPONENT_DIR, found.file)
               && !holds_component(mca_base_system_default_path, found.file)
               && !holds_component(mca_base_user_default_path, found.file)) {
        add_finding(ERROR, "component",
                    "Install btl_ib on this host, or add the folder that holds the file to the "
                    "parameter opal_mca_base_component_path.",
                    FILE_NAME " is not on Open MPI's search path, %s", path);
    } else if (comes_from_pmix(path)) {
        report_hidden(found.file, path);
    } else {
        append_path_cure(&cure, found.file);
        add_finding(ERROR, "component", cure.text,
                    "%s is installed, but not on Open MPI's search path, %s", found.file, path);
    }
}

static void examine_mpirun(const char *file)
{
    mca_btl_ib_text_t path = {0};
    if (mpirun_is_ours() && NULL != file && mpirun_sets_path(&path)) {
        search_t found = search(path.text);
        if ('\0' == found.file[0] || '\0' != found.dead_end[0]) {
            report_hidden(file, path.text);
        }
    }
}

/* If the BTL is absent too, its finding explains all three. */
static void examine_client(int kind, host_row_t *host)
{
    static const char *const losses[]
        = {[OSC] = "windows are slower, and hang if other hosts have it",
           [PML] = "a job with --mca pml ib does not start"};
    component_row_t *component = &host->components[kind];
    const char *stem = scanned_file(frameworks[kind], "ib");
    if (NULL != stem && !mca_base_component_disable_dlopen) {
        PUT(component->file, "%s.so", stem);
        component->loads = examine_loading(kind, component->file);
        component->is_registered = component->loads && register_component(kind, component->file);
    } else if (host->components[BTL].loads) {
        add_finding(WARNING, "component", "Install all of btl_ib on this host.",
                    "mca_%s_ib.so is not on Open MPI's search path: %s", frameworks[kind],
                    losses[kind]);
    }
}

void examine_components(host_row_t *host)
{
    component_row_t *btl = &host->components[BTL];
    PUT(host->open_mpi, "%s", opal_version_string);
    const char *stem = scanned_file("btl", "ib");
    const char *file = NULL;
    if (is_built_in("btl", "ib")) {
        PUT(btl->file, "built in");
        btl->loads = true;
    } else if (mca_base_component_disable_dlopen) {
        add_finding(
            ERROR, "component", "Unset it.",
            "the parameter mca_base_component_disable_dlopen keeps Open MPI from loading ib");
    } else if (NULL == stem) {
        explain_absence();
    } else {
        PUT(btl->file, "%s.so", stem);
        file = btl->file;
        btl->loads = examine_loading(BTL, file);
    }
    examine_client(OSC, host);
    examine_client(PML, host);
    if (!has_component("btl", "self")) {
        add_finding(ERROR, "component",
                    "Add SYSTEM_DEFAULT to the parameter opal_mca_base_component_path, before any "
                    "folder that may be missing.",
                    "Open MPI does not find its own components on the search path %s",
                    mca_base_component_path);
    }
    if (!is_under_mpirun()) {
        examine_mpirun(file);
    }
}
