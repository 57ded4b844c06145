"""A real scheduler and real workers, each in a process of its own."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distributed import Client

import margrave

_SCHEDULER = """
import asyncio, sys, distributed
async def main():
    host = sys.argv[1]
    async with distributed.Scheduler(host=host, port=0, dashboard_address=f"{host}:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""
_WORKER = """
import asyncio, sys, distributed, margrave
margrave.__version__ = sys.argv[4]
async def main():
    settings = {"nthreads": 1, "memory_limit": 0, "dashboard_address": f"{sys.argv[2]}:0"}
    settings |= {"host": sys.argv[2], "local_directory": sys.argv[3]}
    async with distributed.Worker(sys.argv[1], **settings) as worker:
        await worker.finished()
asyncio.run(main())
"""


class Cluster:
    def __init__(self, folder, stack, host, variables):
        self._folder, self._stack, self._variables = folder, stack, variables
        scheduler = self.scheduler = self._start([sys.executable, "-c", _SCHEDULER, host])
        self.address = scheduler.stdout.readline().strip()
        self.client = Client(self.address, set_as_default=False)
        stack.callback(self.client.close, 2)
        self.workers = []

    def add_workers(self, count=1, version=margrave.__version__, host="127.0.0.1", prefix=()):
        arguments = self.address, host, str(self._folder), version
        for _ in range(count):
            self.workers.append(self._start([*prefix, sys.executable, "-c", _WORKER, *arguments]))
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def kill_worker(self):
        worker = self.workers.pop()
        worker.kill()
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def working_files(self, folder):
        """Those that workers have open. They have no names."""
        opened = (file for worker in self.workers for file in _open_files(worker.pid))
        return [file for file in opened if file.is_relative_to(folder)]

    def _start(self, command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, text=True, env=self._variables, **pipes)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


def _open_files(pid):
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            yield link.readlink()


@contextmanager
def running(folder, host="127.0.0.1", variables=None):
    with ExitStack() as stack:
        yield Cluster(folder, stack, host, variables)


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "the wait was in vain"
        time.sleep(0.05)


class AtReport(margrave.Progress):
    """Does something once, at the given report of training."""

    def __init__(self, number, action):
        self.left, self._action = number, action

    def training(self, *_):
        self.left -= 1
        if not self.left:
            self._action()

    learning = training
