AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(srcdir)/../mpi/harness $(MPI_CPPFLAGS) \
	$(btl_ib_CPPFLAGS)

# It links none of the component's code. Flags of its own keep its objects apart from those of the
# other folders that use the harness.
check_PROGRAMS = client
client_CPPFLAGS = $(AM_CPPFLAGS)
client_SOURCES = \
	client.c client.h background.c foreground.c rdma.c ../stalls/scenario.c \
	../mpi/harness/counters.c ../mpi/harness/events.c ../mpi/harness/job.c \
	../mpi/harness/message.c ../mpi/harness/payload.c ../mpi/harness/verdict.c
client_LDFLAGS = $(btl_ib_LDFLAGS)
client_LDADD = $(MPI_LIBS) $(btl_ib_opal_LIBS) $(btl_ib_LIBS) -ldl
