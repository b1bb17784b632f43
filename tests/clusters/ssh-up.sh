#!/bin/bash
# ssh-up.sh RIG1 RIG2
#
# Serves the hosts gpu1 and gpu2 with real sshd, each in front of its own rig, until stdin ends. Run
# it as root under `unshare --net --mount`. $RIG/ssh/config is the client's side, in which the host
# `down` refuses connections and `bare` lacks the tools. Only gpu1 has $RIG/work/local/only-here.
set -euo pipefail
dir=${RIG%/}/ssh
mkdir -p "$dir/home" "$RIG/work/local/only-here"
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/sshd

# The logins must not read the real home.
sed "s|^root:.*|root:x:0:0::$dir/home:/bin/sh|" /etc/passwd >"$dir/passwd"
printf '127.0.0.1 localhost\n10.99.0.1 gpu1 %s\n10.99.0.2 gpu2\n' "$(hostname)" >"$dir/hosts"
for file in passwd hosts; do mount --bind "$dir/$file" "/etc/$file"; done
for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "$dir/$key"; done
cat >"$dir/config" <<END
Host down
    HostName gpu1
    Port 1
Host bare
    HostName gpu1
    Port 23
Host *
    IdentityFile $dir/user
    UserKnownHostsFile $dir/known
    KexAlgorithms curve25519-sha256
    HostKeyAlias lab
END
echo "lab $(cat "$dir/host.pub")" >"$dir/known"

servers=()
trap 'kill "${servers[@]}"' EXIT
for number in 1 2; do
    rig=${!number}
    ip address add "10.99.0.$number/32" dev lo
    cat >"$dir/sshd$number" <<END
ListenAddress gpu$number:22
ListenAddress gpu$number:23
HostKey $dir/host
AuthorizedKeysFile $dir/user.pub
StrictModes no
PidFile none
SetEnv GPU_HOST=gpu$number FAKE_NVML=$rig LD_LIBRARY_PATH=$rig/lib GPU_CONFIG=$rig/etc/config.toml GPU_STATE_DIR=$rig/state GPU_HISTORY_DIR=$rig/history
Match LocalPort 23
    ForceCommand PATH=/nowhere exec gpu-exec
END
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --mount sh -c '[ "$1" = 1 ] || mount -t tmpfs tmpfs "$RIG/work/local"; exec /usr/sbin/sshd -D -E "$2.log" -f "$2"' \
        sh "$number" "$dir/sshd$number" </dev/null &
    servers+=($!)
done
until [[ $(ss -Hltn | wc -l) == 4 ]]; do
    kill -0 "${servers[@]}"
    sleep 0.01
done
echo ready
read -r _
