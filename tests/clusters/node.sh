#!/bin/bash
# Sourced by slurm-up.sh and sge-up.sh: the throw-away node under either scheduler.

# rerun_in_namespaces NAME COMMAND...: runs the calling script again, and exits with its status.
rerun_in_namespaces() {
    CLUSTER_DIR=$(mktemp -d "/tmp/$1.XXXXXX")
    export CLUSTER_DIR
    # A background command would otherwise lose stdin and ignore SIGINT and SIGQUIT.
    env --default-signal unshare --net --uts --pid --mount-proc --kill-child bash "$0" "${@:2}" <&0 &
    trap 'kill -KILL $!; sleep 1' INT TERM HUP
    status=0
    wait $! || status=$?
    rm -rf "$CLUSTER_DIR"
    exit "$status"
}

# mount_users_and_hosts DIR: the caller has written DIR/hosts.
mount_users_and_hosts() {
    local dir=$1
    cp /etc/passwd /etc/group "$dir"
    uid=42001
    for user in alice bob averylongusername01; do
        echo "$user:x:$uid:$uid::$dir/home/$user:/bin/bash" >>"$dir/passwd"
        echo "$user:x:$uid:" >>"$dir/group"
        install -d -o "$uid" -g "$uid" "$dir/home/$user"
        uid=$((uid + 1))
    done
    for file in hosts passwd group; do mount --bind "$dir/$file" "/etc/$file"; done
}
