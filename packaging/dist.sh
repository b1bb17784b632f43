#!/bin/bash
# packaging/dist.sh ARCH...
#
# Builds a wheel and a tarball for each ARCH (x86_64, aarch64) into target/dist, and the Debian
# package for this machine's. All of them hold the same binaries, which need only glibc 2.17.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
dist=$target/dist
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

venv=$target/dist-tools
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install -q --disable-pip-version-check -r packaging/requirements.txt
export PATH=$venv/bin:$PATH

rm -rf "$dist"
for arch in "$@"; do
    triple=$arch-unknown-linux-gnu
    if [[ ! -d $(rustc --print target-libdir --target "$triple") ]] && ! rustup target add "$triple"; then
        echo "dist.sh: Rust has no library for $triple; install it, or leave $arch out of ARCHES" >&2
        exit 1
    fi
    # maturin refuses to write the wheel if a binary needs anything newer than glibc 2.17.
    maturin build -q --release --zig --compatibility manylinux2014 --target "$triple" --out "$dist"
    binaries=$target/$triple/release

    name=gpuutils-$version-$arch-linux
    rm -rf "$target/tarball"
    (umask 022 && make -s install BINARIES="$binaries" DESTDIR="$target/tarball" PREFIX=/usr/local)
    tar -C "$target/tarball/usr" --transform "s/^local/$name/" --owner=0 --group=0 --numeric-owner \
        --sort=name -czf "$dist/$name.tar.gz" local

    if [[ $arch != "$(uname -m)" ]]; then
        continue
    elif command -v dpkg-deb >/dev/null; then
        make -s deb BINARIES="$binaries" DEB_FOLDER="$dist" >/dev/null
    else
        echo "dist.sh: not building the Debian package; that needs dpkg" >&2
    fi
done
ls "$dist"
