check_PROGRAMS = decisions exchange roce_packets
component = $(top_builddir)/libmca_btl_ib.la
AM_CPPFLAGS = -I$(top_srcdir) $(btl_ib_CPPFLAGS)
AM_LDFLAGS = $(btl_ib_LDFLAGS) $(btl_ib_coverage_CFLAGS)

decisions_SOURCES = check.c check.h check_addresses.c check_pairing.c check_ranking.c check_settings.c
decisions_LDADD = $(component) $(btl_ib_opal_LIBS)

exchange_CPPFLAGS = $(MPI_CPPFLAGS)
exchange_LDADD = $(MPI_LIBS)

check_LTLIBRARIES = mca_btl_ib.la
mca_btl_ib_la_SOURCES = oddities.c
mca_btl_ib_la_LIBADD = $(component) $(btl_ib_opal_LIBS)
mca_btl_ib_la_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir) -Wl,-z,nodelete $(AM_LDFLAGS) \
	-Wl,--wrap=mca_btl_ib_connect_open,--wrap=mca_btl_ib_record_read \
	-Wl,--wrap=ibv_get_device_list,--wrap=ibv_query_device,--wrap=ibv_query_port \
	-Wl,--wrap=ibv_open_device,--wrap=getifaddrs,--wrap=freeifaddrs
