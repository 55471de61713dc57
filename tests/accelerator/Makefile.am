AM_CPPFLAGS = -D_GNU_SOURCE $(MPI_CPPFLAGS) $(btl_ib_CPPFLAGS)
AM_LDFLAGS = $(btl_ib_LDFLAGS)

check_PROGRAMS = device_buffers
device_buffers_LDADD = $(MPI_LIBS) $(btl_ib_opal_LIBS)
# Flags of its own give the harness's objects other names than those in their own folders.
device_buffers_CPPFLAGS = $(AM_CPPFLAGS)
device_buffers_SOURCES = \
	device_buffers.c ../stalls/scenario.c ../mpi/harness/counters.c ../mpi/harness/events.c \
	../mpi/harness/job.c ../mpi/harness/message.c ../mpi/harness/payload.c \
	../mpi/harness/verdict.c

check_LTLIBRARIES = mca_accelerator_hidden.la
mca_accelerator_hidden_la_SOURCES = accelerator_hidden.c
mca_accelerator_hidden_la_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir)
mca_accelerator_hidden_la_LIBADD = $(btl_ib_opal_LIBS)
