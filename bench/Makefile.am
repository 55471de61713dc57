AM_CPPFLAGS = $(MPI_CPPFLAGS)
LDADD = $(MPI_LIBS)

check_PROGRAMS = p2p
p2p_SOURCES = p2p.c p2p.h p2p_counters.c p2p_measure.c p2p_patterns.c

# It needs valgrind's header, so only bench/run asks for it.
EXTRA_PROGRAMS = instructions
instructions_CPPFLAGS = -D_GNU_SOURCE $(AM_CPPFLAGS)
instructions_LDADD = $(LDADD) -ldl
CLEANFILES = $(EXTRA_PROGRAMS)

check_PROGRAMS += service_thread
service_thread_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(AM_CPPFLAGS) $(btl_ib_CPPFLAGS)
service_thread_LDFLAGS = $(btl_ib_LDFLAGS)
service_thread_LDADD = $(LDADD) $(btl_ib_opal_LIBS) -ldl
