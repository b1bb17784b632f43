#!/bin/bash
# Checks the gpuutils on PATH against a real driver. Run it as an ordinary user, outside any
# container, on a host with one idle GPU (not MIG), nvidia-smi, and nvcc or PyTorch.
# It ends by printing times: of a launch, of a hand-over and, with python3, of each NVML call.
#
# It claims that GPU for as long as it runs, and keeps its other claims in a scratch folder.
# The only processes that it signals are its own, and it sends no mail and writes no log.
set -euo pipefail
export LC_ALL=C

fail() { echo "FAILED: $*" >&2; exit 1; }
pass() { echo "ok: $*"; }
smi() { nvidia-smi "$1" --format=csv,noheader,nounits | sed 's/, /,/g' | sort; }
list() { gpu-ls "$1" --csv --no-header -o "$2" | sort; }
now() { echo "${EPOCHREALTIME/./}"; }

eventually() {
    local what=$1 end=$((SECONDS + 120))
    shift
    until "$@"; do
        ((SECONDS < end)) || fail "never happened: $what"
        sleep 0.1
    done
}

# Reads microseconds, one a line.
median() { sort -n | awk '{ v[NR] = $1 } END { printf "%.1f ms (median of %d)", v[int((NR + 1) / 2)] / 1000, NR }'; }

((EUID != 0)) || fail "run this as an ordinary user, who cannot signal anybody else"
for tool in nvidia-smi gpu-{claim,exec,idle,ls,reap}; do
    command -v "$tool" >/dev/null || fail "$tool is not on PATH"
done
[[ -z ${GPU_DECLARE:-} ]] || fail "unset GPU_DECLARE, which hides the driver"

# What it finds wrong need not stop these checks, but belongs with their results.
gpu-ls check || (($? == 1)) || fail "gpu-ls check could not run"
echo

here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
# Each job ends when its file does, so nothing needs a signal.
trap 'rm -rf "$scratch"; wait' EXIT

# `job FILE` takes 256 MiB, runs a kernel, writes its PID in FILE, and ends when FILE is removed.
if command -v nvcc >/dev/null; then
    cat >"$scratch/job.cu" <<'EOF'
#include <cstdio>
#include <unistd.h>
__global__ void mark(int *cell) { *cell = 42; }
int main(int, char **argv) {
    int *cell, seen = 0;
    if (cudaMalloc(&cell, 256 << 20) != cudaSuccess) return 1;
    mark<<<1, 1>>>(cell);
    cudaMemcpy(&seen, cell, sizeof seen, cudaMemcpyDeviceToHost);
    FILE *file = seen == 42 ? fopen(argv[1], "w") : NULL;
    if (!file) return 1;
    fprintf(file, "%d\n", getpid());
    fclose(file);
    while (access(argv[1], F_OK) == 0) usleep(1000);
}
EOF
    nvcc -o "$scratch/job" "$scratch/job.cu"
elif python3 -c 'import torch' 2>/dev/null; then
    cat >"$scratch/job" <<'EOF'
#!/usr/bin/env python3
import os, pathlib, sys, time, torch
cells = torch.ones(64 << 20, device="cuda")
assert cells[0].item() == 1
file = pathlib.Path(sys.argv[1])
file.write_text(f"{os.getpid()}\n")
while file.exists():
    time.sleep(0.001)
EOF
    chmod +x "$scratch/job"
else
    fail "found neither nvcc nor PyTorch"
fi

claim=$(gpu-claim -w 0 --pid $$ --note real-gpu.sh --format env) || fail "no GPU is idle"
eval "$claim"
uuid=${GPU_UUIDS:?}
unset GPU_CLAIM
cd "$scratch"
mkdir state history terminals
export GPU_CONFIG=$scratch/config.toml GPU_STATE_DIR=$scratch/state GPU_HISTORY_DIR=$scratch/history
cat >config.toml <<EOF
[reap]
sendmail = "/bin/true"
syslog_socket = "$scratch/no-syslog"
terminals = "$scratch/terminals"
EOF
echo "$(gpu-exec --version) on $(smi --query-gpu=uuid,name,driver_version | grep "^$uuid," | cut -d, -f2-)"

on_gpu() { [[ -s $1 ]] && smi --query-compute-apps=gpu_uuid,pid | grep -x "$uuid,$(<"$1")" >/dev/null; }
queued() { [[ -n $(list queue position) ]]; }
# Memory is 256 MiB and a context, and both tools should say the same of it.
same_process() {
    local ours
    ours=$(list procs uuid,pid,mem_mib | grep "^$uuid,$(<"$1"),") &&
        smi --query-compute-apps=gpu_uuid,pid,used_memory | sed 's/\[N\/A\]//' | grep -Fx "$ours" >/dev/null
}

diff <(smi --query-gpu=index,uuid,name,memory.total | sed 's/\[N\/A\]//') <(list devices index,uuid,name,mem_total_mib) ||
    fail "nvidia-smi (<) and gpu-ls (>) list different devices"
pass "gpu-ls and nvidia-smi list the same devices"

gpu-exec -w 60 ./job whole &
eventually "the job shows on the GPU that it claimed" on_gpu whole
eventually "gpu-ls and nvidia-smi agree on the job" same_process whole
status=0
gpu-exec -q -w 0 true 2>/dev/null || status=$?
((status == 75)) || fail "a second claim on the GPU gave $status, not 75"
rm whole
wait $! || fail "the job failed"
pass "a claim runs a CUDA job, and keeps a second one out"

if [[ $(list devices uuid,mem_total_mib) == *"$uuid,"[0-9]* ]]; then
    gpu-exec -w 60 -m 40% ./job first &
    first=$!
    gpu-exec -w 60 -m 40% ./job second &
    eventually "the first share runs" on_gpu first
    eventually "the second runs beside it" on_gpu second
    ! gpu-exec -q -w 0 -m 40% true 2>/dev/null || fail "three shares of 40% fitted"
    rm first second
    { wait $first && wait $!; } || fail "a share failed"
    pass "two shares run together, and a third does not fit"
else
    echo "skipped: shares, since this GPU reports no memory"
fi

status=0
gpu-exec -w 60 -t "${TIME_LIMIT:-20}" ./job limited || status=$?
[[ $status == 124 && -s limited ]] || fail "a time limit gave $status, or came too soon; raise TIME_LIMIT"
gpu-idle -q -w 60 || fail "the GPU is not idle after a time limit"
pass "a time limit ends a CUDA job, and frees its GPU"

./job squatter &
squatter=$!
eventually "the job without a claim runs" on_gpu squatter
# gpu-reap asks its source again before each signal, and sends none if that fails. This source
# fails whenever any GPU has any other process.
cat >alone <<EOF
#!/bin/sh
[ "\$(nvidia-smi --query-compute-apps=pid --format=csv,noheader)" = $squatter ] && echo user,count
EOF
chmod +x alone
if ./alone >/dev/null; then
    gpu-reap --source exec:./alone --kill --grace 1 --csv -o pid,action >reaped 2>said || true
    grep -qx "$squatter,terminated" reaped || fail "gpu-reap did not end the job: $(cat reaped said)"
    status=0
    wait $squatter || status=$?
    ((status == 143)) || fail "the reaped job gave $status, not 143"
    pass "gpu-reap ends a CUDA job that has no reservation"
else
    rm squatter
    wait $squatter
    echo "skipped: gpu-reap, since other processes are using this host's GPUs"
fi
gpu-idle -q -w 60 || fail "the GPU is not idle again"

for _ in {1..21}; do
    began=$(now)
    gpu-exec -w 60 true
    echo $(($(now) - began))
done >launches
echo "launch, gpu-exec true: $(median <launches)"

for _ in {1..5}; do
    gpu-exec -w 60 ./job ahead &
    ahead=$!
    eventually "the job ahead runs" on_gpu ahead
    gpu-exec -q -w 120 date +%s%6N >started &
    eventually "the next job waits" queued
    began=$(now)
    rm ahead
    { wait $ahead && wait $!; } || fail "a hand-over failed"
    echo $(($(<started) - began))
done >handovers
echo "hand-over, from telling a CUDA job to exit to the next job's start: $(median <handovers)"

if command -v python3 >/dev/null; then
    echo "persistence mode: $(smi --query-gpu=persistence_mode | uniq -c | xargs)"
    python3 "$here/nvml-times.py" || fail "could not time NVML's calls"
else
    echo "skipped: the time of each NVML call, since python3 is not on PATH"
fi
