#!/usr/bin/env python3
"""A trainer that saves a checkpoint when it gets a signal, and needs its data loaders for that.

It adds a line to `notes` when it is ready, for each signal, and when it has saved or failed to.
`train launch COMMAND...` is a launcher like torchrun instead, which passes the signal on and waits.
"""
import multiprocessing
import os
import signal
import subprocess
import sys
import time

SAVE_ON = getattr(signal, os.environ.get("SAVE_ON", "SIGTERM"))


def note(text):
    with open("notes", "a") as notes:
        print(text, file=notes)


def load(pipe):
    signal.alarm(300)
    # PyTorch's loaders have a handler too, which ends them.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    while True:
        pipe.send(pipe.recv())


def start_loader():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=load, args=[theirs]).start()
    theirs.close()
    return ours


def fetch(loaders):
    for loader in loaders:
        loader.send("batch")
        loader.recv()
    if "SERVER" in os.environ:
        os.readlink(f"/proc/{os.environ['SERVER']}/exe")


def train():
    # A test that fails must not leave it running for good.
    signal.alarm(300)
    loaders = [start_loader(), start_loader()]
    fetch(loaders)
    signals = []
    signal.signal(SAVE_ON, lambda *_: (signals.append(1), note("signal")))
    note("ready")
    while not signals:
        time.sleep(0.02)
    # A second signal, or the end of a helper, has time to show.
    time.sleep(float(os.environ.get("SAVE_FOR", 0.7)))
    try:
        fetch(loaders)
        print("saved", flush=True)
        note("saved")
    except (EOFError, OSError):
        note("failed")
    # The loaders are left for the wrapper to end.
    os._exit(0)


def launch(command):
    signal.signal(SAVE_ON, lambda *_: rank.send_signal(SAVE_ON))
    rank = subprocess.Popen(command)
    sys.exit(rank.wait())


if sys.argv[1:2] == ["launch"]:
    launch(sys.argv[2:])
else:
    train()
