/* Open MPI loads any component into any of its releases, though their structs differ. So each of
 * ours checks these before it touches one. */
#ifndef MCA_BTL_IB_RELEASE_H
#define MCA_BTL_IB_RELEASE_H

#include "opal_config.h"

#include "opal/class/opal_free_list.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/runtime/opal.h"

#include <stdlib.h>

/* A packager may have replaced the version string; what does not parse passes. */
static inline bool mca_btl_ib_is_our_version(void)
{
    char *end;
    long major = strtol(opal_version_string, &end, 10);
    return end == opal_version_string || '.' != *end
           || (OPAL_MAJOR_VERSION == major && OPAL_MINOR_VERSION == strtol(end + 1, NULL, 10));
}

/* --enable-debug and --with-cuda change the structs within one version. */
static inline bool mca_btl_ib_has_our_layout(void)
{
    return sizeof(opal_free_list_t) == OBJ_CLASS(opal_free_list_t)->cls_sizeof
           && sizeof(opal_convertor_t) == OBJ_CLASS(opal_convertor_t)->cls_sizeof;
}

#endif
