#!/bin/bash
# Builds the last release from the history, for the side-by-side tests and the soak.
set -euo pipefail
cd "$(dirname "$0")/.."

release=c7ed2fc # 0.2.0
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# The binaries go to a folder of their own, and the compiled dependencies are shared with today's.
export CARGO_TARGET_DIR=$target/last-release CARGO_BUILD_BUILD_DIR=$target

source=$CARGO_TARGET_DIR/source
rm -rf "$source"
mkdir -p "$source"
git archive "$release" | tar -x -C "$source"
cd "$source"
# Cargo tells crates apart by name and version, and would otherwise take these for today's.
sed -i "/^\[workspace.package\]/,/^version/s/^\(version = \".*\)\"/\1-$release\"/" Cargo.toml
cargo build --bins
