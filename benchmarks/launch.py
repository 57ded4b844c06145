"""Run a command and print its seconds and peak resident bytes: `launch.py COMMAND...`.

Linux starts a child's peak at its parent's, so the parent must be a small process like this one.
"""

import os
import sys
import time

if __name__ == "__main__":
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence)
    _, status, usage = os.wait4(child, 0)
    print(time.perf_counter() - start, usage.ru_maxrss * 1024)
    sys.exit(os.waitstatus_to_exitcode(status))
