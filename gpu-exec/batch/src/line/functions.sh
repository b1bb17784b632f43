# shellcheck shell=sh disable=SC2154
# Each line's shell starts with these. program.rs explains them, and sets their variables.
# Most are called without stderr, so that `set -x` does not trace them, and complain on descriptor 3.

gpu_exec_check() {
    [ "$1" = 0 ] || {
        echo "gpu-exec: not run, since the set-up on line $2 failed" >&3
        exit 125
    }
    eval "$gpu_exec_restore"
}

gpu_exec_source() {
    case $1 in
    /*) ;;
    *) set -- "$PWD/$1" ;;
    esac
    printf 'sourced %s\n' "$1" >>"$gpu_exec_notes"
    [ -n "$gpu_exec_sums" ] || return 0
    gpu_exec_key="<$gpu_exec_since $(printf %s "$1" | command -p cksum)>"
    gpu_exec_sum=$gpu_exec_key$([ ! -f "$1" ] || command -p cksum <"$1" || :)
    echo "$gpu_exec_sum" >>"$gpu_exec_sums"
    [ "$(command -p grep -Fm1 "$gpu_exec_key" "$gpu_exec_sums")" = "$gpu_exec_sum" ] || {
        printf 'gpu-exec: not run, since %s has changed since an earlier line sourced it; %s\n' \
            "$1" "put it back, and give the new values another file; a list may also source it again" >&3
        exit 125
    }
} 3>&2 2>/dev/null

gpu_exec_part() {
    set -- "$1" "$?"
    [ "$2" = 0 ] || [ "$2" = 141 ] || echo "$1 $2" >>"$gpu_exec_notes"
}

gpu_exec_state() {
    set | command -p grep -Eav "^($gpu_exec_ignored)=" | command -p cksum
}

gpu_exec_end() {
    if [ -n "${gpu_exec_before-}" ] && [ "$gpu_exec_before" != "$(gpu_exec_state)" ]; then
        echo "gpu-exec: the line has changed its shell's folder or variables, which later lines" \
            "cannot inherit; put it in ( ), or run the script with \`gpu-exec bash\`" >&3
        exit 125
    fi
    while IFS=' ' read -r gpu_exec_kind gpu_exec_status; do
        case "$gpu_exec_kind $1 $-" in
        'crashed 0 '*e*) exit "$gpu_exec_status" ;;
        'crashed 0 '* | 'failed 0 '*) set -- "$gpu_exec_status" ;;
        esac
    done <"$gpu_exec_notes"
    echo end >>"$gpu_exec_notes"
    exit "$1"
}
