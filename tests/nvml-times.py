#!/usr/bin/env python3
"""Prints how long each NVML call that gpuutils makes takes on this host.

The fake NVML's cost model (tests/fake-nvml/src/costs.rs) is fitted to public reports, and these
times are what would correct it. The script only reads, and needs neither root nor an idle GPU.

A process pays for some things once, so each call's first time in a process is kept apart from its
later ones. Several fresh processes are run, one after another, and the columns are:

  first    the call's first time in a process, as the median over the processes
  later    the median of its other times
  longest  the longest of all its times, which shows stalls

Without persistence mode, each process may take seconds for each GPU.
"""

import ctypes
import itertools
import json
import statistics
import subprocess
import sys
import time
from ctypes import byref, c_uint, c_uint64, c_void_p

PROCESSES = 5
READINGS = 5

# Numbers from nvml.h.
P2P_CAPS_INDEX_NVLINK = 2
FIELD_GPU_RECOVERY_ACTION = 230
MEMORY_V2 = 0x02000028


class Driver:
    """NVML, with a record of each call: its label, its time in milliseconds and its return code."""

    def __init__(self):
        self.library = ctypes.CDLL("libnvidia-ml.so.1")
        self.record = []

    def call(self, name, *arguments, note=""):
        """Returns whether the call succeeded. One that an older driver lacks is left out."""
        function = getattr(self.library, name, None)
        if function is None:
            return False
        began = time.perf_counter()
        code = function(*arguments)
        self.record.append((name + note, (time.perf_counter() - began) * 1000, code))
        return code == 0

    def handles(self, note):
        count = c_uint()
        self.call("nvmlDeviceGetCount_v2", byref(count))
        handles = []
        for index in range(count.value):
            handle = c_void_p()
            if self.call("nvmlDeviceGetHandleByIndex_v2", index, byref(handle), note=note):
                handles.append(handle)
        return handles

    def read(self, gpu):
        """Asks what gpuutils asks of one GPU."""
        a, b, c, d = (byref(c_uint()) for _ in range(4))
        text = ctypes.create_string_buffer(96)
        # Each struct is given as an array of its size, with its first field set where that is read.
        field = (c_uint * 10)(FIELD_GPU_RECOVERY_ACTION)
        self.call("nvmlDeviceGetUUID", gpu, text, len(text))
        self.call("nvmlDeviceGetName", gpu, text, len(text))
        self.call("nvmlDeviceGetMinorNumber", gpu, a)
        self.call("nvmlDeviceGetPciInfo_v3", gpu, (c_uint * 17)())
        self.call("nvmlDeviceGetNumaNodeId", gpu, a)
        self.call("nvmlDeviceGetComputeMode", gpu, a)
        self.call("nvmlDeviceGetFieldValues", gpu, 1, field)
        self.call("nvmlDeviceGetRemappedRows", gpu, a, b, c, d)
        self.call("nvmlDeviceGetRetiredPagesPendingStatus", gpu, a)
        self.call("nvmlDeviceGetUtilizationRates", gpu, (c_uint * 2)())
        self.call("nvmlDeviceGetMemoryInfo", gpu, (c_uint64 * 3)())
        self.call("nvmlDeviceGetMemoryInfo_v2", gpu, (c_uint64 * 5)(MEMORY_V2))
        kinds, versions = ["Compute", "Graphics", "MPSCompute"], ["", "_v2", "_v3"]
        for kind, version in itertools.product(kinds, versions):
            # An entry takes 16 or 24 bytes, or 32 on some drivers before 535.104.
            room, entries = c_uint(1024), ctypes.create_string_buffer(1024 * 32)
            self.call(f"nvmlDeviceGet{kind}RunningProcesses{version}", gpu, byref(room), entries)
        mig_mode, slots = c_uint(), c_uint()
        self.call("nvmlDeviceGetMigMode", gpu, byref(mig_mode), a)
        if mig_mode.value:
            self.call("nvmlDeviceGetMaxMigDeviceCount", gpu, byref(slots))
        for slot in range(slots.value):
            instance = c_void_p()
            if self.call("nvmlDeviceGetMigDeviceHandleByIndex", gpu, slot, byref(instance)):
                self.call("nvmlDeviceGetGpuInstanceId", instance, a)
                self.call("nvmlDeviceGetComputeInstanceId", instance, a)


def measure():
    """One process's calls."""
    driver = Driver()
    if not driver.call("nvmlInit_v2"):
        sys.exit(f"NVML did not start ({driver.record}); check `nvidia-smi`")
    gpus = driver.handles(", each GPU's first")
    for _ in range(READINGS):
        driver.call("nvmlSystemGetDriverVersion", ctypes.create_string_buffer(80), 80)
        for gpu in driver.handles(", again"):
            driver.read(gpu)
    for a, b in itertools.combinations(gpus, 2):
        driver.call("nvmlDeviceGetP2PStatus", a, b, P2P_CAPS_INDEX_NVLINK, byref(c_uint()))
        driver.call("nvmlDeviceGetTopologyCommonAncestor", a, b, byref(c_uint()))
    driver.call("nvmlShutdown")
    # The model takes it that an init after a shutdown opens every GPU again.
    driver.call("nvmlInit_v2", note=", after a shutdown")
    return driver.record


def records():
    for _ in range(PROCESSES):
        child = subprocess.run([sys.executable, __file__, "--measure"], stdout=subprocess.PIPE)
        if child.returncode != 0:
            sys.exit(f"nvml-times.py: the measuring process ended with status {child.returncode}")
        yield json.loads(child.stdout)


def report():
    # For each label: its times in each process, and the codes with which it failed.
    times, failures = {}, {}
    for process, record in enumerate(records()):
        for label, ms, code in record:
            times.setdefault(label, {}).setdefault(process, []).append(ms)
            if code != 0:
                failures.setdefault(label, set()).add(code)

    width = max(map(len, times))
    print(f"{'NVML call, in ms':{width}} {'first':>9} {'later':>9} {'longest':>9} {'calls':>6}")
    for label, by_process in times.items():
        firsts = [each[0] for each in by_process.values()]
        laters = [ms for each in by_process.values() for ms in each[1:]]
        later = f"{statistics.median(laters):.3f}" if laters else "-"
        failed = f"  returned {sorted(failures[label])}" if label in failures else ""
        print(
            f"{label:{width}} {statistics.median(firsts):9.3f} {later:>9}"
            f" {max(firsts + laters):9.3f} {len(firsts + laters):6}{failed}"
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        try:
            print(json.dumps(measure()))
        except OSError as error:
            sys.exit(f"cannot load NVML: {error}; install NVIDIA's driver")
    elif sys.argv[1:]:
        sys.exit(__doc__)
    else:
        report()
