# The standalone build, against an installed Open MPI. Inside Open MPI's tree only configure.m4
# and Makefile.am are used.
AC_PREREQ([2.69])
AC_INIT([btl_ib], m4_esyscmd_s([tools/version]))
AC_SUBST([CONFIGURE_DEPENDENCIES], ['$(top_srcdir)/btl_ib/btl/btl_ib_release.h'])
AC_CONFIG_SRCDIR([configure.m4])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects no-define tar-ustar 1.14])
AM_SILENT_RULES([yes])
AC_PROG_CC
LT_INIT([disable-static])

m4_define([BTL_IB_STANDALONE])
m4_include([configure.m4])

BTL_IB_FIND_OPEN_MPI
BTL_IB_CHECK_LIBRARIES
AS_IF([test -n "$btl_ib_problem"], [AC_MSG_ERROR([$btl_ib_problem])])
BTL_IB_CHECK_OPEN_MPI
BTL_IB_CHOOSE_DESTINATION
BTL_IB_DEVELOPER_OPTIONS
AM_CONDITIONAL([MCA_BUILD_opal_btl_ib_DSO], [true])
AM_CONDITIONAL([BTL_IB_STANDALONE], [true])

# Every folder with a Makefile.am is part of this build. Only tools/ is part of the product.
m4_define([BTL_IB_FOLDERS],
          [m4_esyscmd_s([for f in $1; do test -f $f/Makefile.am && printf '%s ' $f; done; true])])
m4_define([btl_ib_products], BTL_IB_FOLDERS([tools]))
m4_define([btl_ib_tests], BTL_IB_FOLDERS([tests/* bench]))
AC_SUBST([btl_ib_product_dirs], ["btl_ib_products"])
AC_SUBST([btl_ib_test_dirs], ["btl_ib_tests"])
AC_CONFIG_FILES([Makefile]m4_map_args_w(btl_ib_products btl_ib_tests, [ ], [/Makefile]))
AC_OUTPUT

cat <<END

btl_ib $PACKAGE_VERSION
  Open MPI:      $ompi_version, headers in $ompi_headers
  libibverbs:    $btl_ib_verbs_summary
  librdmacm:     $btl_ib_rdmacm_summary
  hwloc:         $btl_ib_hwloc_summary
  connects by:   $btl_ib_connect_summary
  compiler:      $CC $CFLAGS
  installs in:   $opallibdir
END
AS_IF([test -n "$btl_ib_parameter_file"],
      [echo "  search path:   set in $btl_ib_parameter_file, because this mpirun hides that folder"])
AS_IF([test -n "$btl_ib_modulefile"],
      [echo "  to use it:     module use ${with_module_root%/}/modulefiles && module load $btl_ib_module"])
