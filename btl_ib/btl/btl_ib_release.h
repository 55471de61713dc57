/* The release of ib. configure, the packages and the doctor take it from here. */
#ifndef MCA_BTL_IB_RELEASE_H
#define MCA_BTL_IB_RELEASE_H

#define BTL_IB_RELEASE_MAJOR 1
#define BTL_IB_RELEASE_MINOR 0
#define BTL_IB_RELEASE_PATCH 0

/* The fields of a component that ompi_info shows as its version. */
#define BTL_IB_COMPONENT_VERSION                                                                   \
    MCA_BASE_MAKE_VERSION(component, BTL_IB_RELEASE_MAJOR, BTL_IB_RELEASE_MINOR,                   \
                          BTL_IB_RELEASE_PATCH)

#endif
