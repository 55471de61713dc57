#include "btl_ib/btl/btl_ib_pvars.h"

#include "opal/mca/base/mca_base_pvar.h"

static int read_variable(const mca_base_pvar_t *variable, void *value, void *object)
{
    (void) object;
    *(unsigned long long *) value = mca_btl_ib_counter_value((int) (intptr_t) variable->ctx);
    return OPAL_SUCCESS;
}

void mca_btl_ib_pvars_register(const mca_base_component_t *component)
{
    mca_btl_ib_counter_t counter;
    for (intptr_t index = 0; mca_btl_ib_counter_describe((int) index, &counter); ++index) {
        (void) mca_base_component_pvar_register(
            component, counter.name, counter.help, OPAL_INFO_LVL_4,
            counter.is_level ? MCA_BASE_PVAR_CLASS_LEVEL : MCA_BASE_PVAR_CLASS_COUNTER,
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
            MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_variable, NULL, NULL,
            (void *) index);
    }
}
