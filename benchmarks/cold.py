"""Train with the working files out of the page cache at each pass: `cold.py DATA MODEL SIZE N`.

It does what `margrave train --memory SIZE --threads N --json` does, and adds the bytes that
really came from the device.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from margrave.progress import Progress


class Evicting(Progress):
    def reading(self, done: int, total: int | None) -> None:
        if done == total:
            self.training()

    def training(self, *_: object) -> None:
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):  # closed since the listing
                if link.readlink().name.endswith(" (deleted)"):
                    with link.open("rb") as file:
                        os.fdatasync(file)  # dirty pages cannot be dropped
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main(data: str, output: str, memory: str, threads: str) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does
    import psutil

    from margrave.training import Run, carry_out

    run = Run.of({"memory": memory, "threads": int(threads)}, Evicting(), whole_process=True)
    model = carry_out(run, data, None, None)
    model.save(output)
    fetched = psutil.Process().io_counters().read_bytes
    print(json.dumps(model.certificate.summary() | {"from_device": fetched}))


if __name__ == "__main__":
    main(*sys.argv[1:])
