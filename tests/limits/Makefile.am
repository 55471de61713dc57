AM_CPPFLAGS = -D_GNU_SOURCE $(MPI_CPPFLAGS)
LDADD = $(MPI_LIBS)

check_PROGRAMS = limits
# Flags of its own give the harness's objects other names than those in their own folders.
limits_CPPFLAGS = $(AM_CPPFLAGS)
limits_SOURCES = \
	limits.c ../stalls/scenario.c ../mpi/harness/counters.c ../mpi/harness/events.c \
	../mpi/harness/job.c ../mpi/harness/message.c ../mpi/harness/payload.c \
	../mpi/harness/verdict.c
