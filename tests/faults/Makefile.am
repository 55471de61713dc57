AM_CPPFLAGS = -D_GNU_SOURCE $(MPI_CPPFLAGS)

check_PROGRAMS = desertion
desertion_LDADD = $(MPI_LIBS)

check_LTLIBRARIES = libsaboteur.la
libsaboteur_la_SOURCES = saboteur.c
libsaboteur_la_CPPFLAGS = -I$(top_srcdir) $(btl_ib_CPPFLAGS)
libsaboteur_la_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir)
libsaboteur_la_LIBADD = -ldl
