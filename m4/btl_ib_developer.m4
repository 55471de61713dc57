# BTL_IB_DEVELOPER_OPTIONS
# Warnings, sanitizers and coverage, for every folder of the standalone build. It comes after the
# last check, which -Werror would upset.
AC_DEFUN([BTL_IB_DEVELOPER_OPTIONS], [
    CFLAGS="-std=gnu11 -pthread -Wall -Wextra $CFLAGS"

    AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
    AS_IF([test "$enable_werror" = yes], [CFLAGS="$CFLAGS -Werror"])

    AC_ARG_ENABLE([sanitizer],
                  [AS_HELP_STRING([--enable-sanitizer=address|thread],
                                  [build with ASan and UBSan, or with TSan])])
    AS_CASE([${enable_sanitizer:-no}],
            [no], [],
            [address], [CFLAGS="$CFLAGS -fsanitize=address,undefined -fno-sanitize-recover=all"
                        CFLAGS="$CFLAGS -fno-omit-frame-pointer"
                        SANITIZER_RUNTIME=`$CC $CFLAGS -print-file-name=libasan.so`],
            [thread], [CFLAGS="$CFLAGS -fsanitize=thread"
                       SANITIZER_RUNTIME=`$CC $CFLAGS -print-file-name=libtsan.so`],
            [AC_MSG_ERROR([--enable-sanitizer takes address or thread, not "$enable_sanitizer".])])
    AC_SUBST([SANITIZER_RUNTIME])

    AC_ARG_ENABLE([coverage], [AS_HELP_STRING([--enable-coverage], [count executed lines for gcov])])
    AS_IF([test "$enable_coverage" = yes],
          [AC_SUBST([btl_ib_coverage_CFLAGS], ["--coverage -fprofile-update=atomic"])])
])
