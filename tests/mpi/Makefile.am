AM_CPPFLAGS = -D_GNU_SOURCE $(MPI_CPPFLAGS)
LDADD = $(MPI_LIBS) -ldl

check_PROGRAMS = mpi_suite reordering without_userfaultfd
without_userfaultfd_LDADD =
reordering_CPPFLAGS = -I$(top_srcdir) $(AM_CPPFLAGS) $(btl_ib_CPPFLAGS)
reordering_LDADD = $(MPI_LIBS) $(btl_ib_opal_LIBS)
# The program counts allocations and locks by defining their functions, which libraries must see.
mpi_suite_LDFLAGS = -export-dynamic
mpi_suite_SOURCES = \
	harness/allocations.c harness/allocations.h harness/counters.c harness/counters.h \
	harness/events.c harness/events.h harness/job.c \
	harness/locks.c harness/locks.h harness/main.c harness/message.c \
	harness/message.h harness/payload.c harness/payload.h harness/suite.h harness/verdict.c \
	harness/window.c harness/window.h test_atomics.c test_cache.c test_collectives.c \
	test_connect.c test_costs.c test_datatypes.c test_dynamic.c test_finalize.c test_floods.c \
	test_huge.c test_memory.c test_p2p.c test_remap.c test_rma.c test_sleep.c test_soak.c \
	test_threads.c test_shapes.c test_epochs.c test_windows.c test_matching.c
