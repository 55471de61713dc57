# Open MPI's internal headers: installed, in the tree where it was configured, or derived from its
# source. And the proof that they fit the installed library.

# _BTL_IB_NAME_TARBALL: sets ompi_tarball to the address of the installed release's source.
AC_DEFUN([_BTL_IB_NAME_TARBALL], [
    ompi_tarball=https://download.open-mpi.org/release/open-mpi/v${ompi_version%.*}
    ompi_tarball=$ompi_tarball/openmpi-$ompi_version.tar.bz2
])

# _BTL_IB_DERIVE_HEADERS: makes ompi_headers look like a configured tree.
AC_DEFUN([_BTL_IB_DERIVE_HEADERS], [
    ompi_headers=$PWD/ompi-headers
    AS_CASE([$PWD], [*' '*],
            [AC_MSG_ERROR([Open MPI's configure cannot run in "$PWD", which has a space in its name.
Build in another folder.])])
    AS_IF([test ! -e "$with_ompi_source"],
          [AC_MSG_ERROR([$with_ompi_source does not exist. The source of this Open MPI is
$ompi_tarball])])

    ompi_options="${build_alias:+--build=$build_alias} ${host_alias:+--host=$host_alias}"
    AS_IF([test "$btl_ib_hwloc_is_built_in" = yes],
          [ompi_options="$ompi_options --with-hwloc=internal"
           ompi_options="$ompi_options --with-hwloc-symbol-prefix=${ompi_hwloc_symbol%hwloc_topology_init}"],
          [ompi_options="$ompi_options --with-hwloc=${btl_ib_hwloc_home:-external}"])
    AS_IF([grep 'opal_libevent[[0-9]]*_event_base_new' "$ompi_opal" >/dev/null 2>&1],
          [ompi_options="$ompi_options --with-libevent=internal"],
          [_BTL_IB_LINKED_BY_OPAL([libevent])
           ompi_options="$ompi_options --with-libevent=${ompi_linked_prefix:-external}"])
    # No header of 4.1 includes PMIx's. Later ones do, and a package may have left those out.
    ompi_options="$ompi_options --with-pmix=${pmix_headers:-internal}"

    AC_MSG_NOTICE([deriving Open MPI's headers from $with_ompi_source, which takes some minutes])
    AS_IF([ompi_problem=`OMPI_INFO=$OMPI_INFO "$srcdir/tools/derive-headers" "$with_ompi_source" \
               "$ompi_headers" $ompi_options "CC=$CC" "CFLAGS=$CFLAGS" "CXXFLAGS=$CFLAGS" 2>&1`], [],
          [AC_MSG_ERROR([$ompi_problem
The source of this Open MPI is $ompi_tarball])])
])

# _BTL_IB_READ_TREE: takes the flags of the configured tree in ompi_headers.
AC_DEFUN([_BTL_IB_READ_TREE], [
    ompi_tree_version=`sed -n 's/^PACKAGE_VERSION = //p' "$ompi_headers/Makefile"`
    AS_IF([test "$ompi_tree_version" != "$ompi_version"],
          [AC_MSG_ERROR([$ompi_headers holds Open MPI $ompi_tree_version, but $ompi_version is installed.])])
    ompi_srcdir=`sed -n 's/^abs_top_srcdir = //p' "$ompi_headers/Makefile"`
    ompi_flags=`sed -n "/^CPPFLAGS = /{s///;s|..top_srcdir.|$ompi_srcdir|g;s|..top_builddir.|$ompi_headers|g;p;}" "$ompi_headers/Makefile"`
    ompi_flags="-I$ompi_headers/opal/include -I$ompi_headers/ompi/include $ompi_flags $MPI_CPPFLAGS"
])

# _BTL_IB_FIND_OPAL_HEADERS
# Sets ompi_headers, and ompi_flags to the flags that find them and the headers they include.
AC_DEFUN([_BTL_IB_FIND_OPAL_HEADERS], [
    AC_ARG_WITH([ompi-source],
                [AS_HELP_STRING([--with-ompi-source=PATH],
                                [for an Open MPI without its internal headers: the tarball or source
                                 of its release, or the tree in which it was configured])])
    BTL_IB_CLEAN_FOLDER([with_ompi_source])
    _BTL_IB_NAME_TARBALL
    AS_IF([test -n "$with_ompi_source"], [
        ompi_headers=$with_ompi_source
        AS_IF([test ! -f "$ompi_headers/opal/include/opal_config.h"], [_BTL_IB_DERIVE_HEADERS])
        _BTL_IB_READ_TREE
    ], [
        ompi_headers=_BTL_IB_OMPI_PATH([pkgincludedir])
        AS_IF([test ! -f "$ompi_headers/opal/mca/btl/btl.h"],
              [AC_MSG_ERROR([Open MPI $ompi_version was installed without its internal headers: $ompi_headers has no opal/mca/btl/btl.h.
Get $ompi_tarball
and add --with-ompi-source=openmpi-$ompi_version.tar.bz2. If a vendor has changed this Open MPI, give the
vendor's source. The tree in which it was configured serves too: --with-ompi-source=DIR.])])
        # Searched last, the stand-ins serve only for what the installation lacks.
        ompi_flags="-I$ompi_headers $MPI_CPPFLAGS -idirafter `cd "$srcdir" && pwd`/stand-ins"
    ])
])

# _BTL_IB_CHECK_ABI
# The comparison that the components make when they are loaded.
AC_DEFUN([_BTL_IB_CHECK_ABI], [
    AC_MSG_CHECKING([whether the headers fit Open MPI's libraries])
    BTL_IB_TRY([-I$srcdir], [$MPI_LIBS $btl_ib_opal_LIBS -Wl,-rpath,$ompi_libdir], [AC_RUN_IFELSE(
        [AC_LANG_PROGRAM([[#include "btl_ib/btl/btl_ib_abi_mpi.h"
#include "opal/mca/hwloc/base/base.h"]], [[
    const char *difference = mca_btl_ib_abi_opal_difference();
    difference = NULL != difference ? difference : mca_btl_ib_abi_mpi_difference();
    if (HWLOC_API_VERSION >> 16 != hwloc_get_api_version() >> 16) {
        difference = "HWLOC_API_VERSION";
    }
    FILE *file = NULL != difference ? fopen("conftest.difference", "w") : NULL;
    if (NULL != file) {
        fputs(difference, file);
        fclose(file);
    }
    return NULL != difference;]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         ompi_difference=`cat conftest.difference 2>/dev/null`
         AS_IF([test -n "$ompi_difference"],
               [AC_MSG_ERROR([the headers in $ompi_headers do not fit the installed Open MPI: $ompi_difference differs.
They come from a build with other options. Give --with-ompi-source this file instead:
$ompi_tarball])],
               [AC_MSG_ERROR([a program that uses Open MPI's internals does not build or run here.
The messages are in config.log.])])],
        [AC_MSG_RESULT([not known until the components are loaded])])])
])
