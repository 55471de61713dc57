/* Open MPI opens the BTLs before it chooses a PML or exchanges start-up records, and does not call
 * one that it leaves unused. So these checks are progress callbacks, which remove themselves. */
#include "btl_ib/btl/btl_ib_selection.h"

#include "opal/runtime/opal_progress.h"
#include "opal/util/argv.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/param.h>

enum {
    /* Asking every rank would slow the start of a large job on a cluster without any adapter. */
    MOST_RANKS_ASKED = 16
};

static atomic_bool awaits_pml;
static bool was_named, has_told;
static mca_btl_ib_text_t why_no_port;
static bool (*rank_has_ports)(opal_process_name_t);

/* Empty until one is chosen. The BTL is not linked with libmpi. */
static const char *pml_name(void)
{
    const mca_base_component_t *pml = dlsym(RTLD_DEFAULT, "mca_pml_base_selected_component");
    return NULL != pml ? pml->mca_component_name : "";
}

/* Not "any but ob1": the PMLs that log or monitor messages pass them on to ob1. */
const char *mca_btl_ib_rival_pml(void)
{
    static const char *const rivals[] = {"ucx", "cm", "yalla", "ubcl"};
    const char *name = pml_name();
    for (size_t i = 0; i < sizeof(rivals) / sizeof(*rivals); ++i) {
        if (0 == strcmp(name, rivals[i])) {
            return name;
        }
    }
    return NULL;
}

static bool osc_names_ib(void)
{
    const mca_base_framework_t *osc = dlsym(RTLD_DEFAULT, "ompi_osc_base_framework");
    const char *list = NULL != osc ? osc->framework_selection : NULL;
    char **names = NULL != list && '^' != list[0] ? opal_argv_split(list, ',') : NULL;
    bool found = false;
    for (int i = 0; NULL != names && NULL != names[i]; ++i) {
        found |= 0 == strcmp(names[i], "ib");
    }
    opal_argv_free(names);
    return found;
}

static int check_pml(void)
{
    if ('\0' == pml_name()[0] || !atomic_exchange(&awaits_pml, false)) {
        return 0;
    }
    (void) opal_progress_unregister(check_pml);
    const char *rival = mca_btl_ib_rival_pml();
    if (NULL == rival || osc_names_ib()) {
        return 0;
    }
    if (was_named && !has_told && 0 == OPAL_PROC_MY_NAME.vpid) {
        has_told = true;
        mca_btl_ib_say("the btl parameter names ib, but Open MPI chose pml %s, which uses no BTL. "
                       "To send through ib, add --mca pml ib",
                       rival);
    }
    if (NULL != mca_btl_ib_core_get(BTL_IB_CORE_VERSION)) {
        mca_btl_ib_explain("closing the ports, because the job uses pml %s", rival);
        (void) mca_btl_ib_module.btl_finalize(&mca_btl_ib_module);
    }
    return 0;
}

void mca_btl_ib_yield_to_rival(bool named)
{
    was_named = named;
    awaits_pml = true;
    (void) opal_progress_register(check_pml);
}

/* ob1 and pml ib ask for their first tag when they add the peers, which follows the exchange. */
static bool pml_listens_to_btls(void)
{
    return NULL != mca_btl_base_active_message_trigger[MCA_BTL_TAG_PML + 1].cbfunc;
}

static bool another_rank_has_ports(void)
{
    uint64_t size = mca_btl_ib_ranks_on_other_hosts() + opal_process_info.num_local_peers + 1;
    uint64_t asked = MIN(size, MOST_RANKS_ASKED);
    for (uint64_t i = 1; i < asked; ++i) {
        opal_process_name_t name = OPAL_PROC_MY_NAME;
        name.vpid = (name.vpid + i * size / asked) % size;
        if (rank_has_ports(name)) {
            return true;
        }
    }
    return false;
}

static int check_left_behind(void)
{
    static atomic_flag checked = ATOMIC_FLAG_INIT;
    bool has_rival = NULL != mca_btl_ib_rival_pml();
    if (!has_rival && !pml_listens_to_btls()) {
        return 0;
    }
    (void) opal_progress_unregister(check_left_behind);
    if (!atomic_flag_test_and_set(&checked) && !has_rival && another_rank_has_ports()) {
        mca_btl_ib_say("host %s: other hosts use ib, but this one falls back on another transport, "
                       "such as tcp: %s",
                       mca_btl_ib_host(), why_no_port.text);
    }
    return 0;
}

void mca_btl_ib_warn_if_left_behind(const char *reason, bool (*has_ports)(opal_process_name_t))
{
    if (0 == opal_process_info.my_local_rank && mca_btl_ib_ranks_on_other_hosts() > 0) {
        why_no_port.length = 0;
        mca_btl_ib_append(&why_no_port, "%s", reason);
        rank_has_ports = has_ports;
        (void) opal_progress_register(check_left_behind);
    }
}
