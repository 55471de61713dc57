check_PROGRAMS = many_peers protocol traffic

core_cppflags = -I$(top_srcdir) $(btl_ib_CPPFLAGS)
core_ldadd = $(top_builddir)/libmca_btl_ib.la $(btl_ib_opal_LIBS)
core_ldflags = $(btl_ib_LDFLAGS) $(btl_ib_coverage_CFLAGS) $(wire_wraps)
wire_wraps = -Wl,--wrap=mca_btl_ib_now,--wrap=mca_btl_ib_handle_for,--wrap=mca_btl_ib_doubt_path,--wrap=mca_btl_ib_ud_reserve,--wrap=mca_btl_ib_ud_post,--wrap=mca_btl_ib_ud_receive

many_peers_SOURCES = many_peers.c wire.c wire.h
many_peers_CPPFLAGS = $(core_cppflags)
many_peers_LDADD = $(core_ldadd)
many_peers_LDFLAGS = $(core_ldflags)

protocol_SOURCES = protocol.c wire.c wire.h
protocol_CPPFLAGS = $(core_cppflags)
protocol_LDADD = $(core_ldadd)
protocol_LDFLAGS = $(core_ldflags)

traffic_CPPFLAGS = -D_GNU_SOURCE $(MPI_CPPFLAGS)
traffic_LDADD = $(MPI_LIBS)
traffic_SOURCES = \
	traffic.c ../stalls/scenario.c ../mpi/harness/counters.c ../mpi/harness/events.c \
	../mpi/harness/job.c ../mpi/harness/message.c ../mpi/harness/payload.c \
	../mpi/harness/verdict.c
