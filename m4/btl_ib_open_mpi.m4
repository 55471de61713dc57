# The standalone build's checks of the installed Open MPI.

# _BTL_IB_OMPI_PATH(name): one of the folders that ompi_info lists.
AC_DEFUN([_BTL_IB_OMPI_PATH], [`$OMPI_INFO --path $1 --parsable | sed -n 's/^path:$1://p'`])

# _BTL_IB_FIND_OPEN_MPI
AC_DEFUN([_BTL_IB_FIND_OPEN_MPI], [
    AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=DIR],
                                        [prefix of Open MPI (default: the one on PATH)])])
    AC_ARG_VAR([OMPI_INFO], [Open MPI's ompi_info command])
    AC_ARG_VAR([MPICC], [Open MPI's C compiler wrapper])
    BTL_IB_CLEAN_FOLDER([with_ompi])
    : "${OMPI_INFO:=${with_ompi:+$with_ompi/bin/}ompi_info}"
    : "${MPICC:=${with_ompi:+$with_ompi/bin/}mpicc}"

    AC_MSG_CHECKING([for Open MPI])
    ompi_version=`$OMPI_INFO --version 2>&AS_MESSAGE_LOG_FD | sed -n 's/^Open MPI v//p'`
    AC_MSG_RESULT([${ompi_version:-no}])
    AS_CASE([$ompi_version],
            [''], [AC_MSG_ERROR([Open MPI was not found: $OMPI_INFO does not run.
Install openmpi-bin and libopenmpi-dev (Debian) or openmpi-devel (Red Hat, SUSE), load its
module, or give its prefix with --with-ompi=DIR.])],
            [[[1-3].* | 4.0.*]], [AC_MSG_ERROR([this is Open MPI $ompi_version; 4.1 or later is needed.])])
    AS_IF([MPI_CPPFLAGS=`$MPICC --showme:compile 2>&AS_MESSAGE_LOG_FD`], [],
          [AC_MSG_ERROR([$MPICC is not Open MPI's compiler wrapper, or does not run.
Install libopenmpi-dev (Debian) or openmpi-devel (Red Hat, SUSE), or set MPICC.])])
    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS], [`$MPICC --showme:link`])
])

# _BTL_IB_FIND_OPAL_HEADERS
# Sets ompi_headers, and ompi_flags to the flags that find them and the headers they include.
AC_DEFUN([_BTL_IB_FIND_OPAL_HEADERS], [
    AC_ARG_WITH([ompi-source],
                [AS_HELP_STRING([--with-ompi-source=DIR],
                                [the tree in which the installed Open MPI was configured, if it
                                 was installed without its internal headers])])
    BTL_IB_CLEAN_FOLDER([with_ompi_source])
    AS_IF([test -n "$with_ompi_source"], [
        ompi_headers=$with_ompi_source
        AS_IF([test ! -f "$ompi_headers/opal/include/opal_config.h"],
              [AC_MSG_ERROR([$ompi_headers is not a configured Open MPI tree: it has no opal/include/opal_config.h.
Run its configure with the options that "ompi_info --config" shows.])])
        ompi_tree_version=`sed -n 's/^PACKAGE_VERSION = //p' "$ompi_headers/Makefile"`
        AS_IF([test "$ompi_tree_version" != "$ompi_version"],
              [AC_MSG_ERROR([$ompi_headers holds Open MPI $ompi_tree_version, but $ompi_version is installed.])])
        ompi_srcdir=`sed -n 's/^abs_top_srcdir = //p' "$ompi_headers/Makefile"`
        ompi_flags=`sed -n "/^CPPFLAGS = /{s///;s|..top_srcdir.|$ompi_srcdir|g;s|..top_builddir.|$ompi_headers|g;p;}" "$ompi_headers/Makefile"`
        ompi_flags="-I$ompi_headers/opal/include -I$ompi_headers/ompi/include $ompi_flags"
    ], [
        ompi_headers=_BTL_IB_OMPI_PATH([pkgincludedir])
        AS_IF([test ! -f "$ompi_headers/opal/mca/btl/btl.h"],
              [AC_MSG_ERROR([Open MPI $ompi_version was installed without its internal headers: $ompi_headers has no opal/mca/btl/btl.h.
Give the source tree in which it was configured with --with-ompi-source=DIR,
or install an Open MPI configured with --with-devel-headers.])])
        # Searched last, the stand-ins serve only for what the installation lacks.
        ompi_flags="-I$ompi_headers $MPI_CPPFLAGS -idirafter `cd "$srcdir" && pwd`/stand-ins"
    ])
])

# _BTL_IB_CHOOSE_COMPONENTDIR
AC_DEFUN([_BTL_IB_CHOOSE_COMPONENTDIR], [
    AC_ARG_WITH([componentdir],
                [AS_HELP_STRING([--with-componentdir=DIR],
                                [install the components in DIR, such as ~/.openmpi/components
                                 (default: among Open MPI's own components)])])
    AS_CASE([$with_componentdir], [yes | no], [AC_MSG_ERROR([--with-componentdir needs a folder.])])
    BTL_IB_CLEAN_FOLDER([with_componentdir])
    opallibdir=${with_componentdir%/}
    AS_IF([test -z "$opallibdir"], [opallibdir=_BTL_IB_OMPI_PATH([pkglibdir])])
    AC_SUBST([opallibdir])
])

# _BTL_IB_FIND_PMIX
# From 5.0 on, OPAL's headers include PMIx's, and components call it directly. The one that Open MPI
# was configured with, or brought along, comes before the system's.
AC_DEFUN([_BTL_IB_FIND_PMIX], [
    AC_CHECK_TOOL([PKG_CONFIG], [pkg-config], [pkg-config])
    AC_MSG_CHECKING([for Open MPI's PMIx])
    pmix_prefix=`$OMPI_INFO --config | sed -n "s/.*'--with-pmix=\(\/[[^']]*\)'.*/\1/p"`
    pmix_search=${pmix_prefix:+$pmix_prefix/lib/pkgconfig:$pmix_prefix/lib64/pkgconfig:}
    pmix_search=$pmix_search[]_BTL_IB_OMPI_PATH([libdir])/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    pmix_config() { PKG_CONFIG_PATH=$pmix_search $PKG_CONFIG $[]1 pmix 2>&AS_MESSAGE_LOG_FD; }
    pmix_prefix=`pmix_config --variable=prefix`
    AC_MSG_RESULT([${pmix_prefix:-no}])
    AS_IF([test -z "$pmix_prefix"],
          [AC_MSG_ERROR([Open MPI $ompi_version needs the headers of its PMIx, and $PKG_CONFIG does not find pmix.pc.
Install pkg-config and libpmix-dev (Debian) or pmix-devel (Red Hat, SUSE), or set PKG_CONFIG_PATH.])])
    ompi_flags="$ompi_flags `pmix_config --cflags`"
    btl_ib_opal_LIBS="$btl_ib_opal_LIBS `pmix_config --libs`"
])

# _BTL_IB_CHOOSE_PARAMETER_FILE
# Where PMIx has a component path set, as on Debian, 5.0's mpirun gives it to the ranks in place of
# Open MPI's. Only the files chosen here reach them too, and so can put that right.
AC_DEFUN([_BTL_IB_CHOOSE_PARAMETER_FILE], [
    btl_ib_parameter_file=
    for pmix_folder in ${pmix_prefix:+"$pmix_prefix/share" "$pmix_prefix/etc" /etc/pmix /etc}; do
        grep '^mca_base_component_path' "$pmix_folder/pmix-mca-params.conf" >/dev/null 2>&1 || continue
        AS_CASE([$ompi_version:$opallibdir],
                [5.*:"$HOME/.openmpi/components"], [btl_ib_parameter_file=$HOME/.openmpi/mca-params.conf],
                [5.*:_BTL_IB_OMPI_PATH([pkglibdir])],
                [btl_ib_parameter_file=$pmix_folder/pmix-mca-params-override.conf])
        break
    done
    AC_SUBST([btl_ib_parameter_file])
])

# BTL_IB_CHECK_OPEN_MPI
# Adds OPAL's headers to btl_ib_CPPFLAGS, and sets btl_ib_opal_LIBS, MPI_CPPFLAGS and MPI_LIBS.
AC_DEFUN([BTL_IB_CHECK_OPEN_MPI], [
    _BTL_IB_FIND_OPEN_MPI
    _BTL_IB_FIND_OPAL_HEADERS
    _BTL_IB_CHOOSE_COMPONENTDIR

    btl_ib_opal_LIBS="-L[]_BTL_IB_OMPI_PATH([libdir]) -lopen-pal"
    AS_CASE([$ompi_version], [4.*], [], [_BTL_IB_FIND_PMIX])
    _BTL_IB_CHOOSE_PARAMETER_FILE
    AC_SUBST([btl_ib_opal_LIBS])

    # As system headers, Open MPI's are spared our warning flags.
    for ompi_flag in $ompi_flags; do
        AS_CASE([$ompi_flag],
                [-I/usr/include], [],
                [-I*], [btl_ib_CPPFLAGS="$btl_ib_CPPFLAGS -isystem ${ompi_flag@%:@-I}"],
                [btl_ib_CPPFLAGS="$btl_ib_CPPFLAGS $ompi_flag"])
    done

    AC_MSG_CHECKING([whether a BTL builds against Open MPI $ompi_version])
    BTL_IB_TRY([], [$btl_ib_opal_LIBS], [AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include "opal_config.h"
#include "opal/mca/btl/btl.h"]], [[return !mca_btl_base_active_message_trigger[0].cbfunc;]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([$CC $CFLAGS cannot build against the Open MPI whose headers are in $ompi_headers.
It may be for another word size or architecture; the messages are in config.log.])])])
])
