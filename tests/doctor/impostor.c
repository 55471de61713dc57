/* Stands in for mca_btl_ib.so. The cases build it with one fault or another. */
#include "opal_config.h"

#include "btl_ib/btl/btl_ib_release.h"

#include "opal/constants.h"
#include "opal/mca/mca.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef MAJOR
#    define MAJOR BTL_IB_RELEASE_MAJOR
#endif
#ifndef NAME
#    define NAME "ib"
#endif
#ifndef REGISTER
#    define REGISTER OPAL_SUCCESS
#endif
#ifdef NEEDS
int NEEDS(void);
#    undef REGISTER
#    define REGISTER NEEDS()
#endif

static int register_component(void)
{
    return REGISTER;
}

const mca_base_component_t mca_btl_ib_component
    = {.mca_component_name = NAME,
       .mca_component_major_version = MAJOR,
       .mca_component_minor_version = BTL_IB_RELEASE_MINOR,
       .mca_component_release_version = BTL_IB_RELEASE_PATCH,
       .mca_register_component_params = register_component};
