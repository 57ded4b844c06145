"""Parse and hash a file with Vowpal Wabbit, learning nothing: `parse_vw FILE`. Prints seconds."""

import sys
import time

if __name__ == "__main__":
    from vowpalwabbit import Workspace

    start = time.perf_counter()
    Workspace(arg_list=["--quiet", "--noop", "-d", sys.argv[1]]).finish()
    print(time.perf_counter() - start)
