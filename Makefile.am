# Serves the standalone build and the one inside Open MPI. There, the variables that only
# configure.ac sets (folders, OPAL's library, coverage) are empty.

include $(srcdir)/btl_ib/Makefile.sources
include $(srcdir)/osc_ib/Makefile.sources
include $(srcdir)/pml_ib/Makefile.sources

SUBDIRS = . $(btl_ib_product_dirs)
DIST_SUBDIRS = $(btl_ib_product_dirs) $(btl_ib_test_dirs)

# All of the code: what a static Open MPI, the DSO, the tools and the unit tests link.
noinst_LTLIBRARIES = libmca_btl_ib.la
libmca_btl_ib_la_SOURCES = $(btl_ib_sources)
if BTL_IB_HAVE_RDMACM
libmca_btl_ib_la_SOURCES += $(btl_ib_rdmacm_sources)
endif
libmca_btl_ib_la_LIBADD = $(btl_ib_LIBS)

AM_CPPFLAGS = -I$(srcdir) $(btl_ib_CPPFLAGS)
AM_CFLAGS = -fvisibility=hidden $(btl_ib_coverage_CFLAGS)
AM_LDFLAGS = $(btl_ib_LDFLAGS)

if MCA_BUILD_opal_btl_ib_DSO
mcacomponentdir = $(opallibdir)
mcacomponent_LTLIBRARIES = mca_btl_ib.la
mca_btl_ib_la_SOURCES =
mca_btl_ib_la_LIBADD = libmca_btl_ib.la $(btl_ib_opal_LIBS)
# With -z now, a missing symbol makes Open MPI skip the component, and not die at the first call.
# With -z nodelete, the component can count MPI sessions, and speak after Open MPI has dropped it.
mca_btl_ib_la_LDFLAGS = -module -avoid-version -Wl,-z,now,-z,nodelete $(AM_LDFLAGS)

# Inside Open MPI this folder is built before libmpi, so there each of these has a Makefile.am.
if BTL_IB_STANDALONE
mcacomponent_LTLIBRARIES += mca_osc_ib.la mca_pml_ib.la
mca_osc_ib_la_SOURCES = $(osc_ib_sources)
mca_osc_ib_la_LIBADD = $(MPI_LIBS) $(btl_ib_opal_LIBS) -ldl
# With -z nodelete, the core can still complete what these have left when it closes.
mca_osc_ib_la_LDFLAGS = -module -avoid-version -Wl,-z,now,-z,nodelete $(btl_ib_coverage_CFLAGS)
mca_pml_ib_la_SOURCES = $(pml_ib_sources)
mca_pml_ib_la_LIBADD = $(mca_osc_ib_la_LIBADD)
mca_pml_ib_la_LDFLAGS = $(mca_osc_ib_la_LDFLAGS)
endif
endif

# Open MPI has no use for libtool's .la files.
install-data-hook:
	for kind in btl osc pml; do rm -f '$(DESTDIR)$(opallibdir)'/mca_$${kind}_ib.la; done
	@test -z '$(btl_ib_parameter_file)' || \
	    $(srcdir)/tools/search-path add '$(DESTDIR)$(btl_ib_parameter_file)'
	test -z '$(btl_ib_modulefile)' || { \
	    $(MKDIR_P) "$$(dirname '$(DESTDIR)$(btl_ib_modulefile)')" && \
	    sed -e 's|[@]VERSION@|$(PACKAGE_VERSION)|' -e 's|[@]OMPI_VERSION@|$(ompi_version)|' \
	        -e 's|[@]OMPI_BINDIR@|$(ompi_bindir)|' -e 's|[@]COMPONENTDIR@|$(opallibdir)|' \
	        -e 's|[@]BINDIR@|$(bindir)|' -e 's|[@]MANDIR@|$(mandir)|' \
	        $(srcdir)/packaging/modulefile.in >'$(DESTDIR)$(btl_ib_modulefile)'; }

uninstall-hook:
	for kind in btl osc pml; do rm -f '$(DESTDIR)$(opallibdir)'/mca_$${kind}_ib.so; done
	@test -z '$(btl_ib_parameter_file)' || \
	    $(srcdir)/tools/search-path remove '$(DESTDIR)$(btl_ib_parameter_file)'
	test -z '$(btl_ib_modulefile)' || rm -f '$(DESTDIR)$(btl_ib_modulefile)'

distclean-local:
	rm -rf ompi-headers

AM_DISTCHECK_CONFIGURE_FLAGS = --with-componentdir='$${libdir}/openmpi'

# The tarball holds every source file, whether or not a Makefile.am names it, and a spec for
# rpmbuild -tb.
dist-hook:
	cd $(srcdir) && tools/list-sources | tar -chf - -T - | \
	    (cd "$(abs_builddir)" && tar -xf - -C "$(distdir)" --skip-old-files)
	sed 's|[@]VERSION@|$(PACKAGE_VERSION)|' $(srcdir)/packaging/btl_ib.spec.in >$(distdir)/btl_ib.spec

.PHONY: test-programs coverage
test-programs: all
	@for dir in $(btl_ib_test_dirs); do $(MAKE) $(AM_MAKEFLAGS) -C $$dir check TESTS= || exit; done

# The quick tier, on builds of its own; CHECK_FLAGS takes the options of ./check. Inside Open MPI
# there are no tests. Under distcheck the sources are read-only, so it only builds their programs.
check-local:
	@test -z '$(btl_ib_test_dirs)' || case '$(abs_builddir)' in \
	    */$(distdir)/_build*) $(MAKE) $(AM_MAKEFLAGS) test-programs ;; \
	    *) $(srcdir)/tests/run-cases $(CHECK_FLAGS) ;; \
	esac

# distclean comes here after it has emptied these folders.
clean-local:
	@for dir in $(btl_ib_test_dirs); do \
	    test ! -f $$dir/Makefile || $(MAKE) $(AM_MAKEFLAGS) -C $$dir clean || exit; \
	done

coverage:
	$(srcdir)/tools/coverage
