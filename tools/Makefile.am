bin_PROGRAMS = btl-ib-doctor
dist_man1_MANS = doctor/btl-ib-doctor.1

btl_ib_doctor_SOURCES = \
    doctor/apart.c doctor/cache.c doctor/choice.c doctor/component.c doctor/devices.c \
    doctor/doctor.h doctor/job.c doctor/loading.c doctor/main.c doctor/mpirun.c doctor/open_mpi.c \
    doctor/paths.c doctor/ports.c doctor/print_json.c doctor/print_text.c doctor/probe.c \
    doctor/report.c doctor/report.h doctor/settings.c doctor/spelling.c doctor/verdict.c

AM_CPPFLAGS = -I$(top_srcdir) $(btl_ib_CPPFLAGS) $(MPI_CPPFLAGS) \
    -DBTL_IB_RELEASE='"$(PACKAGE_VERSION)"' -DBTL_IB_COMPONENT_DIR='"$(opallibdir)"'
AM_LDFLAGS = $(btl_ib_LDFLAGS) $(btl_ib_coverage_CFLAGS)
LDADD = $(top_builddir)/libmca_btl_ib.la $(MPI_LIBS) $(btl_ib_opal_LIBS) -ldl
