#!/bin/bash
# Builds the last release from the history, for the tests in tests/it/formats/upgrade.rs, and checks that
# its five tools still compile against today's gpu-core.
set -euo pipefail
cd "$(dirname "$0")/.."

release=0e3046d
repository=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# The binaries go to a folder of their own, and the compiled dependencies are shared with today's.
export CARGO_TARGET_DIR=$target/last-release CARGO_BUILD_BUILD_DIR=$target

# Unpacks the release as NAME, and goes there.
unpack() {
    local folder=$CARGO_TARGET_DIR/$1
    rm -rf "$folder"
    mkdir -p "$folder"
    git -C "$repository" archive "$release" | tar -x -C "$folder"
    cd "$folder"
    # Cargo tells crates apart by name and version, and would otherwise take these for today's.
    sed -i "/^\[workspace.package\]/,/^version/s/^\(version = \".*\)\"/\1-$release-$1\"/" Cargo.toml
}

unpack whole
cargo build --bins

unpack tools
rm -r gpu-core
sed -i "s|^gpu-core = .*|gpu-core = { path = \"$repository/gpu-core\" }|" Cargo.toml
cp "$repository/Cargo.lock" .
cargo check --bins
