# make install PREFIX=DIR   installs into DIR, which can be moved and needs nothing else on the hosts
# make deb                  builds a Debian package in target/
# make race                 installs other MPI libraries, and times this checkout beside them
# make docs                 rewrites the pages that are made from tables

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

# Recipes read paths from the environment, in quotes, so that any character in them is safe.
export ROOT = $(DESTDIR)$(PREFIX)
export BUILT = $(CARGO_TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
PROGRAMS = rmpirun rmpi-bench rmpi-conformance rmpi-c-table
PACKAGES = $(PROGRAMS) rmpi-c-mpich rmpi-c-open-mpi rmpi-c-standard rmpi-c-substitute \
	rmpi-fortran-mpich rmpi-fortran-open-mpi

.PHONY: build install install-programs install-c deb docs race

build:
	$(CARGO) build --profile $(PROFILE) $(addprefix -p ,$(PACKAGES)) --lib $(addprefix --bin ,$(PROGRAMS)) \
		$(if $(FEATURES),--features $(FEATURES))

install: install-programs install-c

install-programs: build
	install -D -t "$$ROOT/bin" "$$BUILT/rmpirun" "$$BUILT/rmpi-bench" "$$BUILT/rmpi-conformance"
	packaging/install-pages "$$ROOT"

install-c: build
	crates/rmpi-c/prefix/install "$$BUILT" "$$ROOT"

deb:
	packaging/deb "$(CARGO_TARGET_DIR)"

docs:
	$(CARGO) run -q -p rmpirun -- --print settings >docs/settings.md
	$(CARGO) run -q -p rmpirun -- --print flags >docs/flags.md
	$(CARGO) run -q -p rmpi-c-table -- coverage >docs/coverage.md

race:
	benchmarks/race/peers
	benchmarks/race/race
