# Where the standalone build installs.

# _BTL_IB_CHOOSE_MODULE
# Each Open MPI gets a prefix and a modulefile of its own. Two of one release differ in their place.
AC_DEFUN([_BTL_IB_CHOOSE_MODULE], [
    AC_ARG_WITH([module-root],
                [AS_HELP_STRING([--with-module-root=DIR],
                                [install under DIR, as an environment module for this Open MPI alone])])
    AS_CASE([$with_module_root], [yes], [AC_MSG_ERROR([--with-module-root needs a folder.])])
    BTL_IB_CLEAN_FOLDER([with_module_root])
    AS_CASE([$with_module_root], [*[[' :']]*],
            [AC_MSG_ERROR([--with-module-root cannot take "$with_module_root": a search path cannot hold a space or colon.])])
    btl_ib_modulefile=
    ompi_bindir=_BTL_IB_OMPI_PATH([bindir])
    AS_IF([test -n "$with_module_root"], [
        btl_ib_module=`echo "$ompi_libdir" | sha256sum | cut -c1-6`
        btl_ib_module=btl_ib/$PACKAGE_VERSION-openmpi-$ompi_version-$btl_ib_module
        btl_ib_modulefile=${with_module_root%/}/modulefiles/$btl_ib_module
        test "$prefix" != NONE || prefix=${with_module_root%/}/$btl_ib_module
        : "${with_componentdir:=$prefix/lib/openmpi}"
    ])
    AC_SUBST([btl_ib_modulefile])
    AC_SUBST([ompi_bindir])
    AC_SUBST([ompi_version])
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

# BTL_IB_CHOOSE_DESTINATION
AC_DEFUN([BTL_IB_CHOOSE_DESTINATION], [
    _BTL_IB_CHOOSE_MODULE
    _BTL_IB_CHOOSE_COMPONENTDIR
    _BTL_IB_CHOOSE_PARAMETER_FILE
])
