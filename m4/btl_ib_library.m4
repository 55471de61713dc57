# Finding a library, and saying truly what is wrong when that fails. Autoconf's cached checks are
# avoided: they would answer for another folder, or for another component of Open MPI.

# BTL_IB_TRY(cppflags, libs, AC_..._IFELSE call)
# Runs a check with the flags gathered so far and some more.
AC_DEFUN([BTL_IB_TRY], [
    btl_ib_saved_CPPFLAGS=$CPPFLAGS btl_ib_saved_LIBS=$LIBS
    CPPFLAGS="$1 $btl_ib_CPPFLAGS $CPPFLAGS"
    LIBS="$2 $btl_ib_LDFLAGS $btl_ib_LIBS $LIBS"
    $3
    CPPFLAGS=$btl_ib_saved_CPPFLAGS LIBS=$btl_ib_saved_LIBS
])

# BTL_IB_CHECK_FUNCTION(header, function, action-if-found, action-if-not, [cppflags], [libs])
# Goes through the header, because some verbs are inline functions.
AC_DEFUN([BTL_IB_CHECK_FUNCTION], [
    AC_MSG_CHECKING([for $2])
    BTL_IB_TRY([$5], [$6], [AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include <$1>]],
                         [[void (*volatile f)(void) = (void (*)(void)) $2; return !f;]])],
        [btl_ib_found=yes], [btl_ib_found=no])])
    AC_MSG_RESULT([$btl_ib_found])
    AS_IF([test $btl_ib_found = yes], [$3], [$4])
])

# BTL_IB_CLEAN_FOLDER(variable)
# Makes a --with value an absolute path, or empty if it names no folder. The shell leaves the
# tilde of --with-x=~/dir alone.
AC_DEFUN([BTL_IB_CLEAN_FOLDER], [
    AS_CASE([$$1],
            [yes | no | ''], [$1=],
            ['~' | '~/'*], [$1=$HOME${$1@%:@?}],
            [/* | '$'*], [],
            [$1=$PWD/$$1])
])

# _BTL_IB_FIND_HEADER(option, header, packages)
# Sets btl_ib_include to the flag that finds it.
AC_DEFUN([_BTL_IB_FIND_HEADER], [
    AC_MSG_CHECKING([for $2])
    btl_ib_include=
    AS_IF([test -n "$btl_ib_prefix" && test "${btl_ib_prefix%/}" != /usr],
          [btl_ib_include=-I$btl_ib_prefix/include])
    AS_IF([test -n "$btl_ib_prefix" && test ! -f "$btl_ib_prefix/include/$2"], [
        btl_ib_problem="the header $2 is not in $btl_ib_prefix/include.
Give --with-$1 the folder that holds include/$2, or install $3."
    ], [
        BTL_IB_TRY([$btl_ib_include], [], [AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <$2>]])], [], [
            AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#if !__has_include(<$2>)
#error absent
#endif]])],
                [btl_ib_problem="the header $2 is there but does not compile with $CC $CFLAGS.
The compiler's messages are in config.log."],
                [btl_ib_problem="the header $2 was not found.
Install $3, or give its prefix with --with-$1=DIR."])])])
    ])
    AS_IF([test -z "$btl_ib_problem"], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
])

# _BTL_IB_EXPLAIN_LIBRARY(option, library, packages)
# No file in the folders btl_ib_dirs could be linked; sets btl_ib_problem to the reason.
AC_DEFUN([_BTL_IB_EXPLAIN_LIBRARY], [
    AC_COMPUTE_INT([btl_ib_build_bits], [8 * sizeof(void *)])
    btl_ib_problem="the library lib$2.so was not found in $btl_ib_where.
Install $3, or give its folder with --with-$1-libdir=DIR."
    for btl_ib_dir in $btl_ib_dirs; do
        btl_ib_file=$btl_ib_dir/lib$2.so
        test -f "$btl_ib_file" || continue
        # The fifth byte of an ELF file is its class.
        AS_CASE([`od -An -tx1 -N5 "$btl_ib_file" | tr -d ' '`],
                [7f454c4601], [btl_ib_bits=32],
                [7f454c4602], [btl_ib_bits=64],
                [btl_ib_bits=$btl_ib_build_bits])
        AS_IF([test $btl_ib_bits = $btl_ib_build_bits], [
            btl_ib_problem="$btl_ib_file cannot be linked by $CC $CFLAGS.
It is damaged, or for another architecture; the linker's messages are in config.log.
Give the folder of a suitable lib$2.so with --with-$1-libdir=DIR."
            break
        ])
        btl_ib_problem="the lib$2 found is $btl_ib_bits-bit, but this is a $btl_ib_build_bits-bit build: $btl_ib_file
Install the $btl_ib_build_bits-bit package of $3,
or give the folder of a $btl_ib_build_bits-bit lib$2.so with --with-$1-libdir=DIR."
    done
])

# _BTL_IB_FIND_LIBRARY(option, library, packages)
# Sets btl_ib_file to the library, and btl_ib_search to the flags that find it.
AC_DEFUN([_BTL_IB_FIND_LIBRARY], [
    AC_MSG_CHECKING([for lib$2])
    AS_IF([test -n "$btl_ib_libdir"], [
        btl_ib_where=$btl_ib_libdir btl_ib_dirs=$btl_ib_libdir
    ], [test -n "$btl_ib_prefix"], [
        btl_ib_where="the lib folders of $btl_ib_prefix"
        btl_ib_dirs=`echo "${btl_ib_prefix%/}"/lib* "${btl_ib_prefix%/}"/lib/*-linux-*`
    ], [
        btl_ib_where="the linker's search path" btl_ib_dirs=
        for btl_ib_flag in $btl_ib_LDFLAGS $LDFLAGS; do
            AS_CASE([$btl_ib_flag], [-L*], [btl_ib_dirs="$btl_ib_dirs ${btl_ib_flag@%:@-L}"])
        done
        btl_ib_file=`$CC $CFLAGS -print-file-name=lib$2.so`
        AS_CASE([$btl_ib_file], [/*], [btl_ib_dirs="$btl_ib_dirs `cd "${btl_ib_file%/*}" && pwd -P`"])
        btl_ib_dirs=`echo $btl_ib_dirs /usr/local/lib* /usr/lib* /usr/lib/*-linux-*`
    ])

    btl_ib_found=no
    for btl_ib_dir in $btl_ib_dirs; do
        btl_ib_file=$btl_ib_dir/lib$2.so
        test -f "$btl_ib_file" || continue
        BTL_IB_TRY([], [$btl_ib_file], [AC_LINK_IFELSE([AC_LANG_PROGRAM], [btl_ib_found=$btl_ib_file])])
        test "$btl_ib_found" = no || break
    done
    AC_MSG_RESULT([$btl_ib_found])

    AS_IF([test "$btl_ib_found" = no], [_BTL_IB_EXPLAIN_LIBRARY($@)], [
        # A system folder on the path would hide the libraries given by later options.
        AS_CASE([$btl_ib_dir],
                [/usr/lib | /usr/lib32 | /usr/lib64 | /usr/lib/*-linux-gnu], [btl_ib_search=],
                [btl_ib_search="-L$btl_ib_dir -Wl,-rpath,$btl_ib_dir"])])
])

# BTL_IB_CHECK_LIBRARY(option, library, header, functions, version needed, packages)
# Looks where btl_ib_<option>_prefix and btl_ib_<option>_libdir say. Adds to btl_ib_CPPFLAGS,
# btl_ib_LDFLAGS and btl_ib_LIBS and sets btl_ib_<option>_summary, or sets btl_ib_problem.
AC_DEFUN([BTL_IB_CHECK_LIBRARY], [
    btl_ib_problem= btl_ib_prefix=$btl_ib_$1_prefix btl_ib_libdir=$btl_ib_$1_libdir
    AS_IF([test "$btl_ib_prefix" = no], [btl_ib_problem="lib$2 was turned off by --without-$1."])
    BTL_IB_CLEAN_FOLDER([btl_ib_prefix])
    BTL_IB_CLEAN_FOLDER([btl_ib_libdir])
    AS_IF([test -z "$btl_ib_problem"], [_BTL_IB_FIND_HEADER([$1], [$3], [$6])])
    AS_IF([test -z "$btl_ib_problem"], [_BTL_IB_FIND_LIBRARY([$1], [$2], [$6])])
    for btl_ib_function in $4; do
        test -z "$btl_ib_problem" || break
        BTL_IB_CHECK_FUNCTION([$3], [$btl_ib_function], [],
            [btl_ib_problem="$btl_ib_file, or its header, lacks the function $btl_ib_function.
Install $5, or give the prefix of one with --with-$1=DIR."],
            [$btl_ib_include], [$btl_ib_file])
    done
    AS_IF([test -z "$btl_ib_problem"], [
        btl_ib_CPPFLAGS="$btl_ib_CPPFLAGS $btl_ib_include"
        btl_ib_LDFLAGS="$btl_ib_LDFLAGS $btl_ib_search"
        btl_ib_LIBS="-l$2 $btl_ib_LIBS"
        btl_ib_$1_summary=$btl_ib_file
    ])
])
