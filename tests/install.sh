#!/bin/bash
# Tries every way of installing. Needs root on Debian, and changes nothing outside a scratch
# folder and target/: the package goes into overlays in a private mount namespace.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=(gpu-idle gpu-claim gpu-exec gpu-reap gpu-ls gpu-wait)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

check() {
    "${@:2}" || { echo "FAILED: $1" >&2; exit 1; }
    echo "ok: $1"
}

has_tools() {
    for tool in "${tools[@]}"; do "$1/$tool" --version >/dev/null || return; done
}

has_extras() {
    for file in etc/gpuutils/config.toml "$2"/lib/{tmpfiles.d/gpuutils.conf,systemd/system/gpu-reap.service} \
        "$2"/share/{gpuutils/{gates/lifecycle-broker,sge/prolog,slurm/prolog},fish/vendor_completions.d/gpu-ls.fish} \
        "$2"/share/bash-completion/completions/gpu-exec; do
        [[ -s $1/$file ]] || return
    done
    compgen -G "$1/$2/share/zsh/*/_gpu-claim" >/dev/null && compgen -G "$1/$2/share/man/man7/gpuutils.7*" >/dev/null
}

needs_old_glibc() {
    local newest
    newest=$(objdump -T "$@" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    printf '%s\n' "$newest" GLIBC_2.17 | sort -V -C && [[ -n $newest ]]
}

# Runs a command outside the checkout, with nothing of ours on PATH but the wheel.
in_venv() {
    env -i -C "$scratch" PATH="$scratch/venv/bin:/usr/bin:/bin" GPU_DECLARE=4x24G GPU_STATE_DIR="$scratch/state" \
        GPU_HISTORY_DIR="$scratch/history" GPUQ_DAOS_SOCKET="$scratch/no-broker" "$@"
}

as() {
    setpriv --reuid "$1" --regid "$1" --clear-groups env -i PATH="$users_path" GPU_DECLARE=2x24G "${@:2}"
}

fails_with() {
    local status=0
    "${@:2}" 2>/dev/null || status=$?
    ((status == $1))
}

try_the_package() {
    local scratch=$1 alice=61701 bob=61702 folder
    mount -t tmpfs tmpfs "$scratch/layers"
    for folder in usr etc var; do
        mkdir "$scratch/layers/$folder"{,.work}
        mount -t overlay overlay "/$folder" \
            -o "lowerdir=/$folder,upperdir=$scratch/layers/$folder,workdir=$scratch/layers/$folder.work"
    done
    mount -t tmpfs -o mode=755 tmpfs /run
    cp -r "$scratch/tarball/bin" "$scratch"/*.deb /run
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs tmpfs /var/tmp
    cd /tmp

    # Before the package: a job from a private copy of the tools, with its claim in /tmp.
    users_path=/run/bin:/usr/bin:/bin
    coproc job { as "$alice" gpu-exec -- sh -c 'echo started; exec cat'; }
    read -r _ <&"${job[0]}"
    check "a claim lies in /tmp before the package" compgen -G '/tmp/gpuutils/claim.*'

    dpkg --force-confnew -i /run/*.deb >/dev/null
    users_path=/usr/bin:/bin
    check "the package has the tools" has_tools /usr/bin
    check "the package has the manuals, hooks and the rest" has_extras / usr
    check "the folders are root's" test "$(stat -c %U%a /run/gpuutils /var/lib/gpuutils | uniq)" = root1777
    # This /run is private, unless gpu-ls cannot see another to compare it with.
    check "gpu-ls check finds nothing else wrong" test -z "$(as "$alice" gpu-ls check | grep '^wrong' | grep -v '/run is private')"
    check "gpu-ls check names the folders" grep -q '^state  */run/gpuutils (root' <(as "$alice" gpu-ls check)
    check "the watcher is not enabled" test -z "$(find /etc/systemd -name gpu-reap.service 2>/dev/null)"
    check "the running job keeps its GPU" test "$(as "$bob" gpu-exec -w 0 printenv CUDA_VISIBLE_DEVICES)" = 1
    check "the shipped gate is found" grep -q '/tmp/no-broker' \
        <(as "$bob" GPUQ_DAOS_SOCKET=/tmp/no-broker gpu-exec -w 0 --gate lifecycle-broker true 2>&1)
    local lease
    lease=$(as "$bob" gpu-idle --min-free 20G | as "$bob" gpu-claim --among - --for 2h --note debugging --format id)
    check "new claims go to /run" test -f "/run/gpuutils/claim.$lease"
    check "both users' claims are listed" test "$(as "$alice" gpu-ls claims --csv --no-header -o user | xargs)" = "$alice $bob"
    check "nobody releases another's claim" fails_with 2 as "$alice" gpu-claim --release "$lease"
    check "a full host is not obtained" fails_with 75 as "$alice" gpu-exec -w 0 true

    as "$bob" gpu-claim --release "$lease"
    local input=${job[1]}
    exec {input}>&-
    check "the main job runs once both are free" test "$(as "$bob" gpu-exec -q -w 60 -n 2 -t 8h printenv GPU_COUNT)" = 2
    wait
    check "history spans the installation" test "$(as "$bob" gpu-ls usage --csv --no-header -o user,jobs | sort | xargs)" = "$alice,1 $bob,3"
    dpkg --purge gpuutils >/dev/null
    check "purging removes the tools" test ! -e /usr/bin/gpu-exec
}

if [[ ${1:-} == --in-namespace ]]; then
    try_the_package "$2"
    exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The ways that build from source are tried unoptimised, which saves minutes.
cargo install -q --locked --debug --root "$scratch/cargo" --path .
check "cargo install --path gives all the tools" has_tools "$scratch/cargo/bin"
cargo install -q --locked --debug --root "$scratch/git" --target-dir "$scratch/target" --git "file://$PWD"
check "cargo install --git gives all the tools" has_tools "$scratch/git/bin"
python3 -m venv "$scratch/from-git"
CARGO_TARGET_DIR=$scratch/target MATURIN_PEP517_ARGS="--profile dev" \
    "$scratch/from-git/bin/pip" install -q --disable-pip-version-check "git+file://$PWD"
check "pip install from git gives all the tools" has_tools "$scratch/from-git/bin"

make -s dist ARCHES="$(uname -m)" >/dev/null
dist=$CARGO_TARGET_DIR/dist

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install -q --disable-pip-version-check --no-index "$dist"/*.whl
check "the wheel gives all the tools" has_tools "$scratch/venv/bin"
check "the wheel has every man page" diff <(find man -type f -printf '%f\n' | sort) <(find "$scratch/venv/share/man" -type f -printf '%f\n' | sort)
check "no tool needs a glibc after 2.17" needs_old_glibc "$scratch"/venv/bin/gpu-*
check "the wheel runs the main job" test "$(in_venv gpu-exec -n 2 -t 8h -- printenv CUDA_VISIBLE_DEVICES)" = 0,1
check "the wheel's gpu-wait has a job's status" fails_with 3 in_venv gpu-wait "$(in_venv gpu-exec --detach --log-dir logs --shell exit 3)"
check "the wheel's Python module claims" test "$(in_venv python -c 'import gpuutils; print(gpuutils.claim(2).devices)')" = "[0, 1]"
check "the wheel's gate is found" grep -q no-broker <(in_venv gpu-exec -w 0 --gate lifecycle-broker true 2>&1)

mkdir "$scratch/tarball"
tar -xf "$dist"/*.tar.gz --strip-components=1 -C "$scratch/tarball"
check "the tarball has all the tools" has_tools "$scratch/tarball/bin"

make -s install BINARIES="$scratch/tarball/bin" DESTDIR="$scratch/stage" PREFIX=/opt/gpu
check "make install honours DESTDIR and PREFIX" has_tools "$scratch/stage/opt/gpu/bin"
check "make install has the manuals, hooks and the rest" has_extras "$scratch/stage" opt/gpu
check "the unit names the prefix" grep -q '^ExecStart=/opt/gpu/bin/gpu-reap' "$scratch"/stage/opt/gpu/lib/systemd/system/*
hooks_are_where_the_manual_says() {
    local hook count=0
    while read -r hook; do
        [[ -x $1$hook ]] || return
        count=$((count + 1))
    done < <(grep -E '^(\w*(Prolog|Epilog)=|qconf )' "$1$2/share/doc/gpuutils/docs/clusters.md" | grep -o '/[^ ]*log\b')
    ((count == 5))
}
check "the installed manual names the installed hooks" hooks_are_where_the_manual_says "$scratch/stage" /opt/gpu
make -s uninstall DESTDIR="$scratch/stage" PREFIX=/opt/gpu
check "make uninstall leaves no file" test -z "$(find "$scratch/stage/opt" -type f)"

check "lintian has no error or warning" lintian --allow-root --fail-on error,warning "$dist"/*.deb
check "the package asks for no later glibc" test "$(dpkg-deb -f "$dist"/*.deb Depends)" = "libc6 (>= 2.17)"
cp "$dist"/*.deb "$scratch"
mkdir "$scratch/layers"
unshare --mount tests/install.sh --in-namespace "$scratch"
