/* The MCA parameters, from wherever Open MPI takes them. */
#include "tools/doctor/doctor.h"

#include "opal/mca/base/mca_base_var.h"
#include "opal/util/argv.h"

#define WHERE_TO_SET "Correct it where the list of settings says that it comes from."

static const char *origin(int index)
{
    static char text[PHRASE_SIZE];
    mca_base_var_source_t source;
    const char *file = NULL;
    if (OPAL_SUCCESS != mca_base_var_get_value(index, NULL, &source, &file)
        || MCA_BASE_VAR_SOURCE_DEFAULT == source) {
        return NULL;
    }
    PUT(text, "%s", NULL != file ? file : "the environment");
    return text;
}

static void list_if_set(int index, const mca_base_var_t *variable)
{
    const mca_base_var_storage_t *value;
    void *place = &value; /* Open MPI writes there, though it takes a pointer to const */
    const char *source = origin(index);
    if (NULL == source || OPAL_SUCCESS != mca_base_var_get_value(index, place, NULL, NULL)) {
        return;
    }
    setting_row_t *row = add_rows(&report.settings, 1);
    PUT(row->host, "%s", mca_btl_ib_host());
    PUT(row->name, "%s", variable->mbv_full_name);
    PUT(row->source, "%s", source);
    // NOLINTBEGIN(clang-analyzer-core.NullDereference)
    if (MCA_BASE_VAR_TYPE_STRING == variable->mbv_type) {
        PUT(row->value, "%s", NULL != value->stringval ? value->stringval : "");
    } else if (MCA_BASE_VAR_TYPE_SIZE_T == variable->mbv_type) {
        PUT(row->value, "%zu", value->sizetval);
    } else {
        PUT(row->value, "%u", value->uintval);
    }
    // NOLINTEND(clang-analyzer-core.NullDereference)
}

static bool is_ours(const char *name)
{
    const char *component = strchr(name, '_');
    return NULL != component && 0 == strncmp(component, "_ib_", strlen("_ib_"));
}

static void list_settings(void)
{
    static const char *const others[]
        = {"btl", "osc", "pml", "mpi_leave_pinned", "mca_base_component_path", NULL};
    for (int index = 0; index < mca_base_var_get_count(); ++index) {
        const mca_base_var_t *variable;
        if (OPAL_SUCCESS == mca_base_var_get(index, &variable)
            && (is_ours(variable->mbv_full_name)
                || mca_btl_ib_parse_word(variable->mbv_full_name, others) >= 0)) {
            list_if_set(index, variable);
        }
    }
}

/* Registers a framework's parameter alone: the framework itself would load all its components. */
static void read_selection(const char *project, const char *framework, char list[SENTENCE_SIZE])
{
    static char *storage[4]; /* Open MPI keeps these, and changes them in MPI_Init */
    static int used;
    char **value = &storage[used++];
    if (mca_base_var_register(project, framework, NULL, NULL, "", MCA_BASE_VAR_TYPE_STRING, NULL, 0,
                              MCA_BASE_VAR_FLAG_SETTABLE, OPAL_INFO_LVL_2,
                              MCA_BASE_VAR_SCOPE_ALL_EQ, value)
        < 0) {
        give_up("cannot read the parameter %s", framework);
    }
    put_text(list, SENTENCE_SIZE, "%s", NULL != *value ? *value : "");
}

bool selects(const char *list, const char *name)
{
    if ('\0' == list[0]) {
        return true;
    }
    char **entries = opal_argv_split(list + strspn(list, "^"), ',');
    bool listed = false;
    for (int i = 0; i < opal_argv_count(entries); ++i) {
        listed |= 0 == strcmp(entries[i], name);
    }
    opal_argv_free(entries);
    return listed != ('^' == list[0]);
}

bool names(const char *list, const char *name)
{
    return '\0' != list[0] && '^' != list[0] && selects(list, name);
}

static bool require(const char *framework, const char *list, const char *name, const char *cure)
{
    bool selected = selects(list, name);
    if (!selected) {
        add_finding(ERROR, "settings", cure, "the parameter %s is \"%s\", which leaves out %s",
                    framework, list, name);
    }
    return selected;
}

void examine_settings(const host_row_t *host, settings_verdict_t *settings)
{
    read_selection("opal", "btl", settings->btl);
    read_selection("ompi", "osc", settings->osc);
    read_selection("ompi", "pml", settings->pml);
    read_selection("ompi", "mtl", settings->mtl);
    bool hold = require("btl", settings->btl, "ib", "Unset it, or set it to self,vader,ib.");
    /* Open MPI considers pml ib only if it is named. */
    hold &= names(settings->pml, "ib")
            || require("pml", settings->pml, "ob1",
                       "Only the PMLs ib and ob1 send through ib: set it to one of them.");

    mca_btl_ib_text_t complaint = {0};
    if (OPAL_SUCCESS != mca_btl_ib_component.btl_version.mca_register_component_params()) {
        mca_btl_ib_append(&complaint, "ib's parameters cannot be registered with this Open MPI");
    } else {
        (void) mca_btl_ib_params_read(&complaint);
    }
    if (complaint.length > 0) {
        add_finding(ERROR, "settings", WHERE_TO_SET, "%s", complaint.text);
        /* Enough to list the ports. */
        mca_btl_ib_settings = (mca_btl_ib_settings_t){.connect = BTL_IB_AUTO,
                                                      .pkey = BTL_IB_AUTO,
                                                      .gid_index = BTL_IB_AUTO,
                                                      .mtu = BTL_IB_AUTO};
        hold = false;
    }

    examine_spelling(host);
    list_settings();
    settings->hold = hold;
}
