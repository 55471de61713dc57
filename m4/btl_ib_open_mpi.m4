# The standalone build's checks of the installed Open MPI.

# _BTL_IB_OMPI_PATH(name): one of the folders that ompi_info lists.
AC_DEFUN([_BTL_IB_OMPI_PATH], [`$OMPI_INFO --path $1 --parsable | sed -n 's/^path:$1://p'`])

# _BTL_IB_FIND_COMMANDS
AC_DEFUN([_BTL_IB_FIND_COMMANDS], [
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

# _BTL_IB_LINKED_BY_OPAL(library)
# Sets ompi_linked to the file that libopen-pal loads, and ompi_linked_prefix to its prefix unless
# that is the system's. Both are empty for another architecture, which ldd cannot read.
AC_DEFUN([_BTL_IB_LINKED_BY_OPAL], [
    ompi_linked=`ldd "$ompi_opal" 2>&AS_MESSAGE_LOG_FD | sed -n 's|^.$1.* => \(/.*\) (0x.*|\1|p' | sed -n 1p`
    ompi_linked=${ompi_linked:+`readlink -f "$ompi_linked"`}
    ompi_linked_prefix=${ompi_linked%/*}
    ompi_linked_prefix=${ompi_linked_prefix%/lib*}
    test "$ompi_linked_prefix" != /usr || ompi_linked_prefix=
])

# BTL_IB_FIND_OPEN_MPI
# Also finds the libraries that it has brought along, since a process can hold only one of each.
AC_DEFUN([BTL_IB_FIND_OPEN_MPI], [
    _BTL_IB_FIND_COMMANDS
    ompi_libdir=_BTL_IB_OMPI_PATH([libdir])
    ompi_opal=$ompi_libdir/libopen-pal.so

    # Open MPI 4.1 can hold hwloc in libopen-pal, under its own names or with a prefix.
    ompi_hwloc_symbol=`$NM -D "$ompi_opal" 2>&AS_MESSAGE_LOG_FD | sed -n 's/.* T \(.*hwloc_topology_init\)$/\1/p'`
    AS_IF([test -n "$ompi_hwloc_symbol"], [btl_ib_hwloc_is_built_in=yes], [btl_ib_hwloc_is_built_in=no])
    _BTL_IB_LINKED_BY_OPAL([libhwloc])
    btl_ib_hwloc_home=$ompi_linked_prefix

    btl_ib_verbs_home=_BTL_IB_OMPI_PATH([prefix])
    test "$btl_ib_verbs_home" != /usr && test -f "$btl_ib_verbs_home/include/infiniband/verbs.h" ||
        btl_ib_verbs_home=
])

# _BTL_IB_ASK_FOR_PMIX: for a cross build. The one that Open MPI names comes before the system's.
AC_DEFUN([_BTL_IB_ASK_FOR_PMIX], [
    pmix_prefix=`$OMPI_INFO --config | sed -n "s/.*'--with-pmix=\(\/[[^']]*\)'.*/\1/p"`
    pmix_search=${pmix_prefix:+$pmix_prefix/lib/pkgconfig:$pmix_prefix/lib64/pkgconfig:}
    pmix_search=$pmix_search$ompi_libdir/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    pmix_config() { PKG_CONFIG_PATH=$pmix_search $PKG_CONFIG $[]1 pmix 2>&AS_MESSAGE_LOG_FD; }
    pmix_prefix=`pmix_config --variable=prefix`
    pmix_headers=$pmix_prefix pmix_flags=`pmix_config --cflags` pmix_libs=`pmix_config --libs`
])

# _BTL_IB_FIND_PMIX
# From 5.0 on, OPAL's headers include PMIx's, and components call it directly. If pmix_headers stays
# empty, they come with Open MPI's source.
AC_DEFUN([_BTL_IB_FIND_PMIX], [
    AC_CHECK_TOOL([PKG_CONFIG], [pkg-config], [pkg-config])
    AC_MSG_CHECKING([for Open MPI's PMIx])
    _BTL_IB_LINKED_BY_OPAL([libpmix])
    AS_IF([test -n "$ompi_linked"], [
        pmix_prefix=${ompi_linked_prefix:-/usr}
        pmix_libs="-L${ompi_linked%/*} -l:${ompi_linked@%:@@%:@*/}"
        AS_IF([test -f "$pmix_prefix/include/pmix.h"],
              [pmix_headers=$pmix_prefix pmix_flags=-I$pmix_prefix/include])
    ], [_BTL_IB_ASK_FOR_PMIX])
    AC_MSG_RESULT([${pmix_prefix:-no}])
    btl_ib_opal_LIBS="$btl_ib_opal_LIBS $pmix_libs"
])

# BTL_IB_CHECK_OPEN_MPI
# Adds OPAL's headers to btl_ib_CPPFLAGS, and sets btl_ib_opal_LIBS.
AC_DEFUN([BTL_IB_CHECK_OPEN_MPI], [
    btl_ib_opal_LIBS="-L$ompi_libdir -lopen-pal"
    pmix_prefix= pmix_headers= pmix_flags=
    AS_CASE([$ompi_version], [4.*], [], [_BTL_IB_FIND_PMIX])
    AC_SUBST([btl_ib_opal_LIBS])
    _BTL_IB_FIND_OPAL_HEADERS
    AS_CASE([$ompi_version:$pmix_headers$with_ompi_source], [4.*], [], [*:],
            [AC_MSG_ERROR([Open MPI $ompi_version needs the headers of its PMIx${pmix_prefix:+, which are not in $pmix_prefix/include}.
Install libpmix-dev (Debian) or pmix-devel (Red Hat, SUSE), or give --with-ompi-source this file:
$ompi_tarball])])
    ompi_flags="$ompi_flags $pmix_flags"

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
    _BTL_IB_CHECK_ABI
])
