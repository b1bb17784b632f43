"""Claim GPUs for this process, by way of gpu-claim(1).

    import gpuutils

    gpuutils.claim(mem="10G")                   # until this process ends
    with gpuutils.claim(count=2, wait=60): ...  # until the block does

Claim before anything uses CUDA, which reads its variables only once.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

__all__ = ["Claim", "Error", "NotObtained", "claim"]

_NOT_OBTAINED = 75
# A process opens one of these when CUDA or ROCm starts, and not for merely listing the GPUs.
_COMPUTE_FILES = {"/dev/nvidia-uvm", "/dev/kfd"}


class Error(RuntimeError):
    """The claim could not be taken or released."""


class NotObtained(Error):
    """The GPUs were not free in time, or the request was cancelled."""


@dataclass
class Claim:
    """GPUs that this process has, until it ends or releases them."""

    id: str
    #: The host's indices. To CUDA they are 0, 1 and so on.
    devices: list[int]
    _flags: list[str] = field(repr=False)
    _pid: int = field(repr=False)
    #: What each of its variables was before, or None if it was not set.
    _before: dict[str, str | None] = field(repr=False)
    #: A block releases only a claim that was taken for it, and that no other block has.
    _is_new: bool = field(default=True, repr=False)
    _blocks_release: list[bool] = field(default_factory=list, repr=False)

    def release(self) -> None:
        """Give the GPUs back, and put the variables back. This frees no memory."""
        global _held
        with _lock:
            # A forked worker must not end its parent's claim.
            if _held is self and self._pid == os.getpid():
                _run("gpu-claim", ["--quiet", "--release", self.id])
                _set_variables(self._before)
                _held = None

    def __enter__(self) -> Claim:  # noqa: PYI034 (typing.Self needs Python 3.11)
        if _held is not self:
            raise Error(f"claim {self.id} has been released; call claim() again")
        self._blocks_release.append(self._is_new)
        self._is_new = False
        return self

    def __exit__(self, *_: object) -> None:
        if self._blocks_release.pop():
            self.release()


_held: Claim | None = None
_lock = threading.Lock()


def claim(
    count: int | str | None = None,
    *,
    mem: str | None = None,
    wait: float | str | None = None,
    devices: Sequence[int | str] | int | str | None = None,
    model: str | None = None,
    min_free: str | None = None,
    note: str | None = None,
) -> Claim:
    """Wait for GPUs, claim them for this process, and set CUDA_VISIBLE_DEVICES.

    The arguments are gpu-claim's flags, and `wait` is in seconds. A second call with the same
    request returns the same claim, unless that has ended. A forked worker that calls this gets a
    claim of its own.
    """
    global _held
    if devices is not None and not isinstance(devices, (int, str)):
        devices = ",".join(map(str, devices))
    if count is None and devices is None:
        count = 1
    wanted = {"count": count, "mem": mem, "devices": devices, "model": model, "min-free": min_free}
    flags = _flags(wanted)
    with _lock:
        if _held is not None and _held._pid == os.getpid() and _is_live(_held):
            if _held._flags != flags:
                raise Error(f"this process has claim {_held.id}, asked for differently; release it")
            _held._is_new = False
            return _held
        if _has_cuda_started():
            raise Error(
                "CUDA has already started in this process, and would ignore a claim; "
                "claim before anything uses a GPU, or restart the process"
            )
        # A forked worker keeps its parent's GPUs until it has its own, but must not ask within them.
        inherited = _held._before if _held is not None else {}
        granted = _take(flags + _flags({"wait": wait, "note": note}), inherited)
        _set_variables(inherited)
        variables = granted["variables"]
        before = {name: os.environ.get(name) for name in variables}
        _set_variables(variables)
        _pass_to_workers(list(variables))
        _held = Claim(granted["id"], granted["devices"], flags, os.getpid(), before)
        return _held


def _is_live(held: Claim) -> bool:
    # It may have been released from outside, or have lapsed at a booking or at the host's limit.
    return held.id in _run("gpu-ls", ["claims", "--csv", "-o", "id"]).split()


def _flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _take(flags: list[str], variables: Mapping[str, str | None]) -> Any:
    tag = f"python-{os.getpid()}-{secrets.token_hex(2)}"
    words = ["--json", f"--pid={os.getpid()}", f"--tag={tag}", f"-E{_NOT_OBTAINED}", *flags]
    try:
        return json.loads(_run("gpu-claim", words, variables))
    except KeyboardInterrupt:
        # The GPUs may have been granted just as we were interrupted.
        _run("gpu-claim", ["--quiet", "--release", f"--tag={tag}"])
        raise


def _run(name: str, words: list[str], variables: Mapping[str, str | None] | None = None) -> str:
    """Return what the tool prints. Its messages go through sys.stderr, which a notebook shows."""
    changed = {**os.environ, **(variables or {})}
    environment = {key: value for key, value in changed.items() if value is not None}
    last = ""
    with subprocess.Popen(
        [_find(name), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        text=True,
        errors="replace",
    ) as tool:
        assert tool.stdout is not None and tool.stderr is not None
        try:
            for last in tool.stderr:
                print(last, end="", file=sys.stderr, flush=True)
            output = tool.stdout.read()
        except BaseException:
            tool.kill()
            tool.wait()
            raise
    if tool.returncode != 0:
        kind = NotObtained if tool.returncode == _NOT_OBTAINED else Error
        raise kind(last.strip() or f"{name} has failed with status {tool.returncode}")
    return output


def _find(name: str) -> str:
    # A notebook's kernel often runs without its own environment on PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    found = shutil.which(name, path=path)
    if found is None:
        raise Error(f"{name} is not on PATH; install gpuutils in this environment")
    return found


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@dataclass
class _WorkersVariables:
    """Goes to each new worker of multiprocessing, and sets these variables there as they are here.

    A worker that comes from a fork server would otherwise have those of an earlier claim.
    """

    names: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _take_from_parent, ({name: os.environ.get(name) for name in self.names},)


def _pass_to_workers(names: list[str]) -> None:
    # multiprocessing has no public way to give something to every worker.
    settings = vars(multiprocessing.current_process())["_config"]
    earlier = settings.get(__name__, _WorkersVariables([])).names
    settings[__name__] = _WorkersVariables(sorted({*earlier, *names}))


def _take_from_parent(variables: Mapping[str, str | None]) -> _WorkersVariables:
    # The worker may have claimed for itself while it imported the main module.
    if _held is None or _held._pid != os.getpid():
        _set_variables(variables)
    return _WorkersVariables(list(variables))


def _has_cuda_started() -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return True
    return any(os.path.realpath(fd) in _COMPUTE_FILES for fd in Path("/proc/self/fd").iterdir())


def _forget_the_lock() -> None:
    # Another thread may have had it at the fork, and is not there to give it back.
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_the_lock)
