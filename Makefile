# make install PREFIX=DIR   installs into DIR, which can be moved and needs nothing else on the hosts
# make install-portable     the same, linked against glibc 2.28
# make wheel tarball rpm    build packages of that in target/; with FROM=DIR, of a prefix that exists
# make deb                  the same, for this system's glibc
# make crates               builds the archives for crates.io, and compiles each from its archive
# make race                 installs other MPI libraries, and times this checkout beside them
# make docs                 rewrites the pages that are made from tables

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

# Recipes read paths from the environment, in quotes, so that any character in them is safe.
export ROOT = $(DESTDIR)$(PREFIX)
export CARGO_TARGET_DIR FROM
export BUILT = $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET)/$(patsubst dev,debug,$(PROFILE))
PROGRAMS = rmpirun rmpi-bench rmpi-conformance rmpi-c-table
PACKAGES = $(PROGRAMS) rmpi-c-mpich rmpi-c-open-mpi rmpi-c-standard rmpi-c-substitute \
	rmpi-fortran-mpich rmpi-fortran-open-mpi

.PHONY: build install install-programs install-c install-portable wheel tarball rpm deb crates docs race

build:
	$(CARGO) build --profile $(PROFILE) $(addprefix -p ,$(PACKAGES)) --lib $(addprefix --bin ,$(PROGRAMS)) \
		$(if $(FEATURES),--features $(FEATURES))

install: install-programs install-c

install-programs: build
	install -D -t "$$ROOT/bin" "$$BUILT/rmpirun" "$$BUILT/rmpi-bench" "$$BUILT/rmpi-conformance"
	packaging/install-pages "$$ROOT"

install-c: build
	crates/rmpi-c/prefix/install "$$BUILT" "$$ROOT"

# Another linker makes cargo compile everything again, so this build has its own folder.
install-portable:
	packaging/portable $(MAKE) install CARGO_TARGET_DIR="$$CARGO_TARGET_DIR/portable"

wheel tarball rpm deb:
	packaging/$@ "$$CARGO_TARGET_DIR" "$$FROM"

# Unlike `cargo publish`, this does not leave out unpublished crates by itself.
crates:
	$(CARGO) package --workspace $$(git grep -l '^publish = false' '*/Cargo.toml' ':!fuzz' ':!examples' | \
		xargs sed -sn '0,/^name = /s/^name = "\(.*\)"/--exclude \1/p')

docs:
	$(CARGO) run -q -p rmpirun -- --print settings >docs/settings.md
	$(CARGO) run -q -p rmpirun -- --print flags >docs/flags.md
	$(CARGO) run -q -p rmpi-c-table -- coverage >docs/coverage.md

race:
	benchmarks/race/peers
	benchmarks/race/race
