# shellcheck shell=bash
# What the lines of the transcripts in tests/data/formats/golden may call.
set -eu -o pipefail
state=$RIG/state

# Lines may change the config and set holds, which lie beside it.
cp "$GPU_CONFIG" config.toml
export GPU_CONFIG=$PWD/config.toml

end_jobs() {
    local job
    for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
    wait
}
trap end_jobs EXIT

# Waits for a command to succeed.
eventually() {
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < 80)) || { echo "never happened: $*" >&2; cat "$state"/ticket.* >&2; exit 1; }
        sleep 0.02
    done
}

# Runs a command that must end with this status.
exits() {
    local status=0
    "${@:2}" >&2 || status=$?
    [[ $status == "$1" ]]
}

# 64-bit FNV-1a, of a text in which \x00 is a zero byte.
fnv() {
    local hash=0xcbf29ce484222325 byte
    for byte in $(printf %b "$1" | od -An -v -tu1); do hash=$(((hash ^ byte) * 0x100000001b3)); done
    printf %016x "$hash"
}

# Writes NAME for the hash of TEXT, where that text differs from run to run.
hash_of() { sed "s/$(fnv "$2")/$1/g"; }

# Prints one field of each line of JSON.
field() { sed -nE "s/.*\"$1\":(\"[^\"]*\"|null).*/\1/p"; }

# Makes a script of this text, and prints its path. No rule for naming a job can then call it
# anything but `job`.
script() {
    local path
    path=$(mktemp -d -p .)/job
    printf '#!/bin/sh\n%s\n' "$1" >"$path"
    chmod +x "$path"
    echo "$path"
}

# Starts gpu-exec with these flags, and waits until its job runs.
running() {
    rm -f started
    gpu-exec "$@" "$(script 'touch started; exec sleep 90')" >&2 &
    eventually test -e started
}

lease() { gpu-claim -q --for 1h "$@" >/dev/null; }

# Prints the claim that gpu-exec or gpu-claim makes with these flags, and the mode of its file.
# shellcheck disable=SC2016
show=$(script 'cd $RIG/state; cat claim.$GPU_CLAIM; stat -c %A claim.$GPU_CLAIM')
job_claim() { gpu-exec "$@" "$show"; }
claim() {
    local file
    file=$state/claim.$(gpu-claim --format id "$@")
    cat "$file"
    stat -c %A "$file"
}

request() { claim --for 1h --tag t "$@" | field request; }

# Starts a waiter, and prints its ticket once that is at rest and has PATTERN in it.
ticket() {
    "${@:2}" >&2 &
    shown "$1"
}
shown() {
    eventually copy_ticket "$1"
    sed 's/ *$//; /^$/d' ticket
}
copy_ticket() {
    cat "$state"/ticket.* >ticket && grep -q '"busy_until":null' ticket && grep -qE "$1" ticket
}
has_tickets() { [[ $(find "$state" -name 'ticket.*' | wc -l) == "$1" ]]; }
has() { compgen -G "$state/$1"; }

# Prints the type, mode and name of each file in the state folder that matches.
files() {
    find "$state" -mindepth 1 -name "$1" -printf '%M %P\n' |
        sed -E 's/\.[0-9]{16}\b/.MICROSECONDS/g; s/\.[0-9a-f]{16}\.[0-9]+$/.CLASS.NONCE/' | sort
}

records() { cat "$RIG"/history/*.jsonl; }

# Runs a batch of these lines. Flags for it go in $flags.
batch() {
    printf '%s\n' "$@" >sweep
    # shellcheck disable=SC2086
    gpu-exec --batch sweep --log-dir logs ${flags-} >&2
}

# The resume keys of these lines, in their order, which the journal and the list must agree on.
keys() {
    batch "$@"
    diff <(field job <logs/journal.jsonl | sort -u) <(field job <logs/lines.jsonl | sort -u) >&2
    field job <logs/lines.jsonl | paste -sd ' '
}

# Leaves out the fields that 0.2.0 did not write, which later-fields.txt has.
as_released() {
    sed -E 's/,"inputs":\{.*\}\}\}$/}/; s/,"has_own_tag":(true|false),"path":"[0-9a-f]{16}"//' "$@"
}
