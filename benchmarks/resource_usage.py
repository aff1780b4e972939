"""Usage: resource_usage.py REPORT COMMAND... Run COMMAND, and write its CPU seconds and peak bytes to REPORT.

A child process inherits its parent's peak memory, so the parent must be a minimal process such as this script.
"""

import os
import sys

if __name__ == "__main__":
    report_path, *command_line = sys.argv[1:]
    _, wait_status, usage = os.wait4(os.posix_spawnp(command_line[0], command_line, os.environ), 0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(report_path, "w") as report_file:  # noqa: PTH123
        print(usage.ru_utime + usage.ru_stime, peak_bytes, file=report_file)
    sys.exit(os.waitstatus_to_exitcode(wait_status))
