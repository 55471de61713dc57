# What btl/ib needs from the system, for the build inside Open MPI and for the standalone one.

dnl These paths exist only inside Open MPI; in the standalone build aclocal finds the macros.
m4_sinclude([opal/mca/btl/ib/m4/btl_ib_library.m4])

# BTL_IB_CHECK_VERBS
AC_DEFUN([BTL_IB_CHECK_VERBS], [
    AC_ARG_WITH([verbs], [AS_HELP_STRING([--with-verbs=DIR], [prefix of libibverbs])])
    AC_ARG_WITH([verbs-libdir],
                [AS_HELP_STRING([--with-verbs-libdir=DIR], [folder that holds libibverbs.so])])
    AC_ARG_WITH([openib], [AS_HELP_STRING([--with-openib=DIR], [old spelling of --with-verbs])])
    AC_ARG_WITH([openib-libdir],
                [AS_HELP_STRING([--with-openib-libdir=DIR], [old spelling of --with-verbs-libdir])])
    btl_ib_verbs_prefix=${with_verbs:-$with_openib}
    btl_ib_verbs_libdir=${with_verbs_libdir:-$with_openib_libdir}
    m4_ifdef([BTL_IB_STANDALONE], [
        AS_CASE([$btl_ib_verbs_prefix$btl_ib_verbs_libdir],
                ['' | yes], [btl_ib_verbs_prefix=$btl_ib_verbs_home])])

    BTL_IB_CHECK_LIBRARY([verbs], [ibverbs], [infiniband/verbs.h],
        [ibv_open_device ibv_get_device_list ibv_create_srq ibv_resize_cq ibv_query_gid_ex],
        [rdma-core 32 or later], [libibverbs-dev (Debian) or rdma-core-devel (Red Hat, SUSE)])
    AS_IF([test -z "$btl_ib_problem"], [
        BTL_IB_CHECK_FUNCTION([infiniband/verbs.h], [ibv_query_qp_data_in_order],
                              [btl_ib_have_data_in_order=1])
        BTL_IB_CHECK_FUNCTION([infiniband/verbs.h], [ibv_is_fork_initialized],
                              [btl_ib_have_fork_query=1])])
])

# BTL_IB_CHECK_RDMACM
# Its absence is a problem only if it was asked for.
AC_DEFUN([BTL_IB_CHECK_RDMACM], [
    AC_ARG_WITH([rdmacm],
                [AS_HELP_STRING([--with-rdmacm=DIR],
                                [prefix of librdmacm (default: beside libibverbs, if it is there)])])
    AC_ARG_WITH([rdmacm-libdir],
                [AS_HELP_STRING([--with-rdmacm-libdir=DIR], [folder that holds librdmacm.so])])
    btl_ib_rdmacm_prefix=$with_rdmacm
    btl_ib_rdmacm_libdir=$with_rdmacm_libdir

    BTL_IB_CHECK_LIBRARY([rdmacm], [rdmacm], [rdma/rdma_cma.h],
        [rdma_create_id rdma_init_qp_attr rdma_establish],
        [rdma-core 32 or later], [librdmacm-dev (Debian) or rdma-core-devel (Red Hat, SUSE)])
    AS_IF([test -z "$btl_ib_problem"], [
        btl_ib_have_rdmacm=1
        btl_ib_connect_summary="UD handshake and rdma_cm"
    ], [test "$with_rdmacm" = no || test -z "$with_rdmacm$with_rdmacm_libdir"], [
        AC_MSG_WARN([$btl_ib_problem])
        btl_ib_problem=
        btl_ib_rdmacm_summary="not used"
        btl_ib_connect_summary="UD handshake only: no iWARP; RoCE does not follow the host's routes"
        AC_MSG_WARN([btl/ib will connect by $btl_ib_connect_summary])
    ])
])

# BTL_IB_CHECK_HWLOC
# Open MPI's own build chooses an hwloc for all of its components.
AC_DEFUN([BTL_IB_CHECK_HWLOC], [m4_ifdef([BTL_IB_STANDALONE], [
    AC_ARG_WITH([hwloc],
                [AS_HELP_STRING([--with-hwloc=DIR], [prefix of the hwloc that Open MPI uses])])
    AC_ARG_WITH([hwloc-libdir],
                [AS_HELP_STRING([--with-hwloc-libdir=DIR], [folder that holds libhwloc.so])])
    btl_ib_hwloc_prefix=$with_hwloc
    btl_ib_hwloc_libdir=$with_hwloc_libdir
    AS_CASE([$with_hwloc$with_hwloc_libdir], ['' | yes], [btl_ib_hwloc_prefix=$btl_ib_hwloc_home])

    AS_IF([test "$btl_ib_hwloc_is_built_in$with_hwloc$with_hwloc_libdir" = yes], [
        btl_ib_hwloc_summary="inside $ompi_opal"
    ], [
        BTL_IB_CHECK_LIBRARY([hwloc], [hwloc], [hwloc.h], [hwloc_topology_init hwloc_get_cpubind],
            [hwloc 1.11 or later], [libhwloc-dev (Debian) or hwloc-devel (Red Hat, SUSE)])
        btl_ib_hwloc_home=$btl_ib_prefix
    ])
], [:])])

# BTL_IB_CHECK_LIBRARIES
# Sets btl_ib_CPPFLAGS, btl_ib_LDFLAGS and btl_ib_LIBS, or says in btl_ib_problem why it cannot.
AC_DEFUN([BTL_IB_CHECK_LIBRARIES], [
    btl_ib_CPPFLAGS= btl_ib_LDFLAGS= btl_ib_LIBS=
    btl_ib_have_rdmacm=0 btl_ib_have_data_in_order=0 btl_ib_have_fork_query=0

    BTL_IB_CHECK_VERBS
    AS_IF([test -z "$btl_ib_problem"], [BTL_IB_CHECK_RDMACM])
    AS_IF([test -z "$btl_ib_problem"], [BTL_IB_CHECK_HWLOC])

    btl_ib_LIBS="$btl_ib_LIBS -ldl"
    btl_ib_CPPFLAGS="$btl_ib_CPPFLAGS -D_GNU_SOURCE -DBTL_IB_HAVE_RDMACM=$btl_ib_have_rdmacm"
    btl_ib_CPPFLAGS="$btl_ib_CPPFLAGS -DBTL_IB_HAVE_DATA_IN_ORDER=$btl_ib_have_data_in_order"
    btl_ib_CPPFLAGS="$btl_ib_CPPFLAGS -DBTL_IB_HAVE_FORK_QUERY=$btl_ib_have_fork_query"
    AM_CONDITIONAL([BTL_IB_HAVE_RDMACM], [test $btl_ib_have_rdmacm = 1])
    AC_SUBST([btl_ib_CPPFLAGS])
    AC_SUBST([btl_ib_LDFLAGS])
    AC_SUBST([btl_ib_LIBS])
])

# MCA_opal_btl_ib_CONFIG(action-if-can-build, action-if-not)
# What Open MPI's configure calls. Without libibverbs the component is skipped, unless asked for.
AC_DEFUN([MCA_opal_btl_ib_CONFIG], [
    AC_CONFIG_FILES([opal/mca/btl/ib/Makefile opal/mca/btl/ib/osc_ib/Makefile
                     opal/mca/btl/ib/pml_ib/Makefile])
    AM_CONDITIONAL([BTL_IB_STANDALONE], [false])
    # osc ib and pml ib link libmpi, so they join the loadable components that are built after it.
    AC_CONFIG_COMMANDS_PRE([
        AS_IF([test "x$btl_ib_summary" != x && test "$btl_ib_summary" != no &&
               test "$OPAL_ENABLE_DLOPEN_SUPPORT" = 1],
              [AS_VAR_APPEND([MCA_ompi_FRAMEWORK_COMPONENT_DSO_SUBDIRS],
                             [" ../opal/mca/btl/ib/osc_ib ../opal/mca/btl/ib/pml_ib"])])])
    BTL_IB_CHECK_LIBRARIES
    AS_IF([test -z "$btl_ib_problem"], [
        btl_ib_summary="yes ($btl_ib_connect_summary)"
        $1
    ], [test "$btl_ib_verbs_prefix" != no &&
        test -n "$btl_ib_verbs_prefix$btl_ib_verbs_libdir${with_rdmacm@%:@no}$with_rdmacm_libdir"], [
        AC_MSG_ERROR([$btl_ib_problem])
    ], [
        btl_ib_summary=no
        $2
    ])
    OPAL_SUMMARY_ADD([Transports], [Verbs (btl ib)], [btl_ib], [$btl_ib_summary])
])
