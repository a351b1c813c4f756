# shellcheck shell=bash
# What the makers of packages share. Each is called as `NAME DIR [PREFIX]`, and writes into DIR a
# package of PREFIX, or of a new build if none is given.
set -euo pipefail

out=$(realpath -m "${1:?usage: ${0##*/} DIR [PREFIX]}")
given=${2:-}
packaging=$(realpath "$(dirname "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
prefix=$root/opt/rmpi
umask 022

fail() {
  echo "packaging/${0##*/}: $*" >&2
  exit 1
}

# stage MAKE_TARGET: fills $prefix, and sets $version and $arch from it.
# shellcheck disable=SC2034
stage() {
  mkdir -p "$root/opt" "$out"
  if [[ -z $given ]]; then
    make -C "$packaging/.." "$1" DESTDIR="$root" PREFIX=/opt/rmpi
  elif [[ -e $given/bin/rmpirun && -e $given/share/doc/rmpi ]]; then
    cp -a "$given/." "$prefix"
  else
    fail "$given is not a prefix of rmpi. Make one with: make $1 PREFIX=DIR"
  fi
  version=$(sed -n 's/^#define RMPI_VERSION "\(.*\)"/\1/p' "$prefix/include/mpi.h")
  arch=$(LC_ALL=C readelf -h "$prefix/bin/rmpirun" | sed -n '/Machine:/{s/.* //; y/-AX/_ax/; p}')
  "$packaging/notices" "$arch-unknown-linux-gnu" >"$prefix/share/doc/rmpi/NOTICES"
  chmod -R u=rwX,go=rX "$root"
}

stage_portable() {
  local newest
  stage install-portable
  # readelf fails on the scripts.
  newest=$({ find "$prefix" -type f -executable -exec readelf -V {} + 2>/dev/null || true; } |
    sed -n 's/.*Name: GLIBC_\([0-9.]\+\).*/\1/p' | sort -V | tail -n 1)
  printf '%s\n' "$newest" 2.28 | sort -VC ||
    fail "the prefix needs glibc $newest, and not 2.28. Build it with: make install-portable PREFIX=DIR"
}

# link FILE_OF_PREFIX PATH_UNDER_USR
link() {
  mkdir -p "$root/usr/${2%/*}"
  ln -s "/opt/rmpi/$1" "$root/usr/$2"
}

# Only names that start with "rmpi" go into /usr. So a package stands beside Open MPI and MPICH,
# whose mpicc and libmpi it leaves alone.
link_programs() {
  local file
  for file in "$prefix"/{bin,share/man/man1,share/bash-completion/completions,share/fish/vendor_completions.d}/rmpi*; do
    link "${file#"$prefix/"}" "${file#"$prefix/"}"
  done
}
