#include "btl_ib/btl/btl_ib_params.h"

#include "btl_ib/fabric/btl_ib_settings.h"

#include "opal/mca/base/mca_base_component_repository.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/argv.h"

#include <sys/param.h>
#include <unistd.h>

#define SETTING(name) #name, &mca_btl_ib_settings.name

typedef enum {
    NUMBER,
    SWITCH,
    METHOD,
    MTU,
    PKEY,
    LIST
} form_t;

typedef struct {
    const char *name;
    void *value;
    form_t form;
    const char *preset; /* "auto" is a valid value where it is the preset */
    int least, most;
    const char *openib_name;
    mca_base_var_info_lvl_t level;
    const char *help;
} param_t;

static const param_t params[] = {
    {"if_include", &mca_btl_ib_settings.include, LIST, "", 0, 0, "if_include", OPAL_INFO_LVL_1,
     "Use only these: a comma-separated list of devices (mlx5_0), ports (mlx5_0:1), network "
     "interfaces (eth2) and address ranges (192.0.2.0/24)"},
    {"if_exclude", &mca_btl_ib_settings.exclude, LIST, "", 0, 0, "if_exclude", OPAL_INFO_LVL_1,
     "Use all but these; a list like btl_ib_if_include, and not together with it"},
    {SETTING(report), SWITCH, "0", 0, 1, NULL, OPAL_INFO_LVL_1,
     "Whether each rank prints at finalize what each of its ports carried"},
    {SETTING(max_rails), NUMBER, "2", 1, BTL_IB_MAX_RAILS, NULL, OPAL_INFO_LVL_2,
     "Most ports over which a rank spreads a large transfer, from 1 to 4"},
    {SETTING(max_connections), NUMBER, "auto", 0, 1000000, NULL, OPAL_INFO_LVL_2,
     "Most reliable queue pairs of a rank; other peers get datagrams, or on iWARP take turns. "
     "auto shares 16384 among a host's ranks, and 0 means datagrams only"},
    {SETTING(recovery_timeout), NUMBER, "60", 0, 1000000, NULL, OPAL_INFO_LVL_2,
     "Seconds to keep looking for a path to a peer before ending the job; 0 turns recovery off"},
    {SETTING(connect), METHOD, "auto", 0, 1, NULL, OPAL_INFO_LVL_3,
     "How to connect: ud (needs no IP address), rdmacm, or auto (ud on InfiniBand, else rdmacm)"},
    {SETTING(pkey), PKEY, "auto", 1, 0xffff, "pkey", OPAL_INFO_LVL_3,
     "InfiniBand partition key, with or without its membership bit; auto finds a shared one"},
    {SETTING(gid_index), NUMBER, "auto", 0, 255, "gid_index", OPAL_INFO_LVL_3,
     "Entry of the GID table to use; auto prefers RoCE v2, and IPv4 to IPv6"},
    {SETTING(service_level), NUMBER, "auto", 0, 15, "ib_service_level", OPAL_INFO_LVL_3,
     "InfiniBand service level, from 0 to 15; auto is 0, or the path's with rdmacm"},
    {SETTING(traffic_class), NUMBER, "auto", 0, 255, NULL, OPAL_INFO_LVL_3,
     "Traffic class, from 0 to 255; on RoCE four times the DSCP value of the lossless queue"},
    {SETTING(mtu), MTU, "auto", 256, 4096, NULL, OPAL_INFO_LVL_3,
     "Largest MTU to use: 256, 512, 1024, 2048 or 4096; auto is the smaller of the two ports'"},
    {SETTING(timeout), NUMBER, "18", 1, 31, "ib_timeout", OPAL_INFO_LVL_5,
     "Wait 4.096 us times 2 to this power before resending, from 1 to 31; 18 is about 1 s"},
    {SETTING(retry_count), NUMBER, "6", 0, 7, "ib_retry_count", OPAL_INFO_LVL_5,
     "Times that the adapter resends before a connection counts as failed, from 0 to 7"},
    {SETTING(use_srq), SWITCH, "1", 0, 1, NULL, OPAL_INFO_LVL_5,
     "Whether peers share one receive queue where the adapter can; 0 gives each its own"},
    {SETTING(use_datagrams), SWITCH, "1", 0, 1, NULL, OPAL_INFO_LVL_5,
     "Whether peers without a connection are reached over UD; 0 has them wait for one"},
    {SETTING(max_rings), NUMBER, "8", 0, BTL_IB_MAX_RINGS, NULL, OPAL_INFO_LVL_5,
     "Most peers, from 0 to 64, whose small messages come by RDMA write into a polled ring"},
    {SETTING(relaxed_ordering), SWITCH, "auto", 0, 1, NULL, OPAL_INFO_LVL_5,
     "Whether the adapter may reorder its writes within a large message or window; auto is on for "
     "AMD"},
};

enum {
    PARAM_COUNT = sizeof(params) / sizeof(*params),
    LARGEST_SEND = 1 << 20,
};

static char *texts[PARAM_COUNT];
static bool stand_in; /* for openib, whose names are then ours too */

static bool openib_is_installed(void)
{
    if (mca_btl_ib_is_built_in(&opal_btl_base_framework, "openib")) {
        return true;
    }
    opal_list_t *found;
    if (OPAL_SUCCESS
        == mca_base_component_repository_get_components(&opal_btl_base_framework, &found)) {
        mca_base_component_repository_item_t *item;
        OPAL_LIST_FOREACH (item, found, mca_base_component_repository_item_t) {
            if (0 == strcmp(item->ri_name, "openib")) {
                return true;
            }
        }
    }
    return false;
}

static void add_openib_synonym(int index, const char *name)
{
    (void) mca_base_var_register_synonym(index, "opal", "btl", "openib", name, 0);
}

int mca_btl_ib_params_register(const mca_base_component_t *component)
{
    stand_in = !openib_is_installed();
    for (int i = 0; i < PARAM_COUNT; ++i) {
        const param_t *param = &params[i];
        texts[i] = (char *) param->preset; /* the variable system makes its own copy */
        int index = mca_base_component_var_register(
            component, param->name, param->help, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, param->level,
            MCA_BASE_VAR_SCOPE_READONLY, &texts[i]);
        if (index < 0) {
            return index;
        }
        if (stand_in && NULL != param->openib_name) {
            add_openib_synonym(index, param->openib_name);
        }
    }
    int rc = mca_btl_base_param_register((mca_base_component_t *) component, &mca_btl_ib_module);
    if (stand_in) {
        add_openib_synonym(mca_base_var_find("opal", "btl", "ib", "eager_limit"), "eager_limit");
    }
    return rc;
}

/* Returns NULL, or the valid choices. */
static const char *parse_value(const param_t *param, const char *text, int *value)
{
    static const char *const switches[]
        = {"0", "1", "false", "true", "no", "yes", "off", "on", "disabled", "enabled", NULL};
    if (SWITCH == param->form) {
        *value = mca_btl_ib_parse_word(text, switches) % 2;
        return *value >= 0 ? NULL : "0 or 1";
    }
    if (METHOD == param->form) {
        *value = mca_btl_ib_parse_word(text, mca_btl_ib_method_names);
        return *value >= 0 ? NULL : "ud or rdmacm";
    }
    bool valid
        = mca_btl_ib_parse_number(text, value) && param->least <= *value && *value <= param->most;
    if (MTU == param->form) {
        return valid && powerof2(*value) ? NULL : "256, 512, 1024, 2048 or 4096";
    }
    if (PKEY == param->form) {
        return valid && 0 != (*value & BTL_IB_PARTITION) ? NULL : "a key from 0x0001 to 0xffff";
    }
    static char range[48];
    (void) snprintf(range, sizeof(range), "a whole number from %d to %d", param->least,
                    param->most);
    return valid ? NULL : range;
}

static void complain_of(mca_btl_ib_text_t *complaint, const char *name, const char *openib_name)
{
    mca_btl_ib_append(complaint, "%sbtl_ib_%s", complaint->length > 0 ? ". " : "", name);
    if (stand_in && NULL != openib_name) {
        mca_btl_ib_append(complaint, " (or btl_openib_%s)", openib_name);
    }
}

static void read_param(const param_t *param, const char *text, mca_btl_ib_text_t *complaint)
{
    static const char *const unset[] = {"", "auto", NULL};
    if (LIST == param->form) {
        const char *wrong = mca_btl_ib_parse_patterns(text, param->value);
        if (NULL != wrong) {
            complain_of(complaint, param->name, param->openib_name);
            mca_btl_ib_append(complaint, " is \"%.200s\", but %s", text, wrong);
        }
        return;
    }
    bool automatic = 0 == strcmp(param->preset, "auto");
    int number;
    /* openib's way to leave the partition open was 0. */
    if (mca_btl_ib_parse_word(text, unset) >= 0
        || (PKEY == param->form && mca_btl_ib_parse_number(text, &number) && 0 == number)) {
        if (automatic) {
            *(int *) param->value = BTL_IB_AUTO;
            return;
        }
        text = param->preset;
    }
    const char *choices = parse_value(param, text, param->value);
    if (NULL != choices) {
        complain_of(complaint, param->name, param->openib_name);
        mca_btl_ib_append(complaint, " is \"%.200s\"; give %s%s", text, choices,
                          automatic ? ", or auto" : "");
    }
}

static void check_size(const char *name, const char *openib_name, size_t size,
                       mca_btl_ib_text_t *complaint)
{
    if (size < BTL_IB_SMALLEST_BUFFER || size > LARGEST_SEND) {
        complain_of(complaint, name, openib_name);
        mca_btl_ib_append(complaint, " is %zu; give from %d to %d bytes, without quotes", size,
                          BTL_IB_SMALLEST_BUFFER, LARGEST_SEND);
    }
}

/* One size of buffer serves eager messages and the fragments of longer ones. */
static void read_sizes(mca_btl_ib_text_t *complaint)
{
    mca_btl_base_module_t *module = &mca_btl_ib_module;
    check_size("eager_limit", "eager_limit", module->btl_eager_limit, complaint);
    check_size("max_send_size", NULL, module->btl_max_send_size, complaint);
    module->btl_max_send_size = MAX(module->btl_max_send_size, module->btl_eager_limit);
    module->btl_rndv_eager_limit = MIN(module->btl_rndv_eager_limit, module->btl_eager_limit);
    mca_btl_ib_settings.buffer_size = roundup(BTL_IB_HEADER_SIZE + module->btl_max_send_size, 8);
}

bool mca_btl_ib_params_read(mca_btl_ib_text_t *complaint)
{
    for (int i = 0; i < PARAM_COUNT; ++i) {
        const char *text = NULL != texts[i] ? texts[i] : "";
        read_param(&params[i], text, complaint);
        if (0 != strcmp(text, params[i].preset)) {
            mca_btl_ib_explain("btl_ib_%s is set to \"%.200s\"", params[i].name, text);
        }
    }
    if (mca_btl_ib_settings.include.count > 0 && mca_btl_ib_settings.exclude.count > 0) {
        complain_of(complaint, "if_include", "if_include");
        mca_btl_ib_append(complaint, " and btl_ib_if_exclude are both set; give one or the other");
    }
    read_sizes(complaint);
    return 0 == complaint->length;
}

void mca_btl_ib_params_check_spelling(mca_btl_ib_text_t *complaint)
{
    static const char prefix[] = "OMPI_MCA_";
    mca_btl_ib_text_t unknown = {0};
    for (char **entry = environ; NULL != *entry; ++entry) {
        if (0 != strncasecmp(*entry, "OMPI_MCA_btl_ib_", sizeof(prefix) + sizeof("btl_ib_") - 2)) {
            continue;
        }
        char name[128];
        const char *start = *entry + sizeof(prefix) - 1;
        (void) snprintf(name, sizeof(name), "%.*s", (int) strcspn(start, "="), start);
        int index;
        if (OPAL_SUCCESS != mca_base_var_find_by_name(name, &index)) {
            mca_btl_ib_append(&unknown, " %s", name);
        }
    }
    if (0 == unknown.length) {
        return;
    }
    mca_btl_ib_append(
        complaint,
        "ignoring what is no parameter of ib:%s. After btl_ib_ comes one of:", unknown.text);
    for (int i = 0; i < PARAM_COUNT; ++i) {
        mca_btl_ib_append(complaint, " %s", params[i].name);
    }
    mca_btl_ib_append(complaint,
                      " eager_limit, or another that ompi_info --param btl ib --level 9 lists");
}

bool mca_btl_ib_was_named(void)
{
    const char *selection = opal_btl_base_framework.framework_selection;
    /* Had a list of the wanted left ib out, we would not have been loaded. */
    return NULL != selection && '\0' != selection[0] && '^' != selection[0];
}
