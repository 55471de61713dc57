AM_CPPFLAGS = $(MPI_CPPFLAGS)
LDADD = $(MPI_LIBS)

check_PROGRAMS = p2p
p2p_SOURCES = p2p.c p2p.h p2p_counters.c p2p_measure.c p2p_patterns.c

# It needs valgrind's header, so only bench/run asks for it.
EXTRA_PROGRAMS = instructions
CLEANFILES = $(EXTRA_PROGRAMS)
