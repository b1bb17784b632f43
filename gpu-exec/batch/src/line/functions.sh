# shellcheck shell=sh disable=SC2154
# Each line's shell starts with these. program.rs explains them, and sets their variables.
# Most are called without stderr, so that `set -x` does not trace them, and complain on descriptor 3.
# `command` passes over a user's function of the same name.

gpu_exec_check() {
    [ "$1" = 0 ] || {
        command echo "gpu-exec: not run, since the set-up on line $2 failed" >&3
        exit 125
    }
    eval "$gpu_exec_restore"
}

gpu_exec_source() {
    # A bare name is looked for on PATH first.
    case $1 in
    */*) set -- "$1" "$1" ;;
    *) set -- "$1" "$(command -v -- "$1" || :)" ;;
    esac
    case $2 in
    /*) set -- "$2" ;;
    *) set -- "$PWD/$1" ;;
    esac
    command printf 'sourced %s\n' "$1" >>"$gpu_exec_notes"
    [ -n "${gpu_exec_sums-}" ] || return 0
    gpu_exec_same "$1" "$([ ! -f "$1" ] || command -p cksum <"$1")" "sourced $1" "$1"
} 3>&2 2>/dev/null

# Bash would have stayed in the folder, wherever a link to it leads by now.
gpu_exec_entered() {
    gpu_exec_same "$1 $PWD" "$(command pwd -P)" '' "$PWD"
}

# Fails unless the first line that came to $1 found $2 there too. That one notes $3. $4 is its name.
gpu_exec_same() {
    set -- "<$(command printf %s "$1" | command -p cksum)>" "$2" "$3" "$4"
    command -p grep -Fq "$1" "$gpu_exec_sums" ||
        command printf '%s\n%s\n' "$1$2" "$3" >>"$gpu_exec_sums"
    [ "$(command -p grep -Fam1 "$1" "$gpu_exec_sums")" = "$1$2" ] || {
        command printf 'gpu-exec: not run, since %s has changed since set-up first came to it; %s %s\n' \
            "$4" "to take it as it is now, run the batch again;" \
            "a script that changes it needs \`gpu-exec bash FILE\`" >&3
        exit 125
    }
}

gpu_exec_part() {
    set -- "$1" "$?"
    [ "$2" = 0 ] || [ "$2" = 141 ] || command echo "$1 $2" >>"$gpu_exec_notes"
}

gpu_exec_state() {
    set | command -p grep -Eav "^($gpu_exec_ignored)=" | command -p cksum
}

gpu_exec_end() {
    if [ -n "${gpu_exec_before-}" ] && [ "$gpu_exec_before" != "$(gpu_exec_state)" ]; then
        command echo "gpu-exec: the line has changed its shell's folder or variables, which later lines" \
            "cannot inherit; put it in ( ), or run the script with \`gpu-exec bash\`" >&3
        exit 125
    fi
    while IFS=' ' read -r gpu_exec_kind gpu_exec_status; do
        case "$gpu_exec_kind $1 $-" in
        'crashed 0 '*e*) exit "$gpu_exec_status" ;;
        'crashed 0 '* | 'failed 0 '*) set -- "$gpu_exec_status" ;;
        esac
    done <"$gpu_exec_notes"
    command echo end >>"$gpu_exec_notes"
    exit "$1"
}
