/* Names that look like parameters of ib and are none. Open MPI ignores them without a word. */
#include "tools/doctor/doctor.h"

#include "opal/mca/base/mca_base_var.h"
#include "opal/util/argv.h"
#include "opal/util/keyval_parse.h"

#include <unistd.h>

static const host_row_t *examined;
static const char *source;

/* The framework whose ib the name belongs to, or -1. */
static int kind_of(const char *name)
{
    for (int kind = 0; kind < COMPONENT_KINDS; ++kind) {
        char prefix[NAME_SIZE];
        PUT(prefix, "%s_ib_", frameworks[kind]);
        if (0 == strncasecmp(name, prefix, strlen(prefix))) {
            return kind;
        }
    }
    return -1;
}

static void check_name(const char *given, const char *value)
{
    (void) value;
    bool has_project = 0 == strncmp(given, "opal_", 5) || 0 == strncmp(given, "ompi_", 5);
    const char *name = has_project ? given + 5 : given;
    int kind = kind_of(name);
    int index;
    /* The doctor has the BTL's names built in, and learns the others from their components. */
    if (kind < 0 || (BTL != kind && !examined->components[kind].is_registered)
        || OPAL_SUCCESS == mca_base_var_find_by_name(name, &index)) {
        return;
    }
    char cure[PHRASE_SIZE];
    PUT(cure, "Correct the name; ompi_info --param %s ib --level 9 lists them.", frameworks[kind]);
    add_finding(WARNING, "settings", cure, "%s, in %s, is no parameter of ib and is ignored", given,
                source);
}

static void check_files(const char *parameter)
{
    const char *const *list = NULL;
    int index;
    if (OPAL_SUCCESS != mca_base_var_find_by_name(parameter, &index)
        || OPAL_SUCCESS != mca_base_var_get_value(index, (void *) &list, NULL, NULL) || NULL == list
        || NULL == *list) {
        return;
    }
    char **files = opal_argv_split(*list, ',');
    for (int i = 0; i < opal_argv_count(files); ++i) {
        source = files[i];
        (void) opal_util_keyval_parse(source, check_name);
    }
    opal_argv_free(files);
}

static void check_environment(void)
{
    static const char prefix[] = "OMPI_MCA_";
    mca_btl_ib_text_t misspelt = {0};
    mca_btl_ib_params_check_spelling(&misspelt);
    if (misspelt.length > 0) {
        add_finding(WARNING, "settings", "Correct the name, in the environment or after --mca.",
                    "%s", misspelt.text);
    }
    source = "the environment";
    for (char **entry = environ; NULL != *entry; ++entry) {
        char name[PHRASE_SIZE];
        PUT(name, "%.*s", (int) strcspn(*entry, "="), *entry);
        if (0 == strncmp(name, prefix, strlen(prefix)) && BTL != kind_of(name + strlen(prefix))) {
            check_name(name + strlen(prefix), NULL);
        }
    }
}

void examine_spelling(const host_row_t *host)
{
    examined = host;
    check_environment();
    check_files("mca_base_param_files");
    check_files("mca_base_override_param_file");
}
