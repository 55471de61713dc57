AM_CPPFLAGS = -I$(top_srcdir) $(btl_ib_CPPFLAGS)

check_PROGRAMS = credits queues ring runs stripes attempts wire
noinst_HEADERS = property.h
wire_LDADD = $(top_builddir)/libmca_btl_ib.la $(btl_ib_opal_LIBS)
wire_LDFLAGS = $(btl_ib_LDFLAGS) $(btl_ib_coverage_CFLAGS)
