# The model stands for hardware, so it is built without sanitizers and coverage in every flavour.
override CFLAGS := $(filter-out -fsanitize=% --coverage -O0,$(CFLAGS))
override LDFLAGS := $(filter-out -fsanitize=% --coverage,$(LDFLAGS))
AUTOMAKE_OPTIONS = -Wno-portability
AM_CPPFLAGS = -D_GNU_SOURCE

check_LTLIBRARIES = libibmodel.la
libibmodel_la_CFLAGS = -fvisibility=hidden
libibmodel_la_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir)
libibmodel_la_LIBADD = -ldl
libibmodel_la_SOURCES = \
	device/adapter_thread.c device/alias.c device/changes.c device/cm.h \
	device/cm_connect.c device/cm_id.c \
	device/copy.c device/cq.c device/device.c device/events.c device/faults.c device/host.c \
	device/memory.c device/model.h device/objects.c device/path.c device/port.c \
	device/process.c device/profile.c device/qp.c device/qp_state.c device/receive.c \
	device/relaxed.c device/report.c device/respond.c device/send.c device/send_queue.c \
	device/shared.c device/shared.h device/single_thread.c device/sizes.c device/watch.c \
	device/wire.c

check_PROGRAMS = faults rules
faults_SOURCES = checks/faults.c checks/pair.c checks/pair.h
rules_SOURCES = checks/rules.c checks/pair.c checks/pair.h
LDADD = $(btl_ib_LDFLAGS) -lrdmacm -libverbs
