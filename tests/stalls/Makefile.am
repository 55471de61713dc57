AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(srcdir)/../mpi/harness $(MPI_CPPFLAGS) $(btl_ib_CPPFLAGS)
AM_LDFLAGS = $(btl_ib_LDFLAGS)
LDADD = libscenario.la $(MPI_LIBS) $(btl_ib_LIBS)

check_PROGRAMS = stalls session_end dead_rank communicators
stalls_SOURCES = stalls.c stalls.h outage.c progress.c stops.c

check_LTLIBRARIES = libscenario.la libthread_watch.la
# Flags of its own give the harness's objects other names than those in ../mpi.
libscenario_la_CPPFLAGS = $(AM_CPPFLAGS)
libscenario_la_SOURCES = \
	scenario.c scenario.h ../mpi/harness/counters.c ../mpi/harness/events.c \
	../mpi/harness/job.c ../mpi/harness/message.c ../mpi/harness/payload.c \
	../mpi/harness/verdict.c

libthread_watch_la_SOURCES = thread_watch.c
libthread_watch_la_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir)
libthread_watch_la_LIBADD = -ldl
