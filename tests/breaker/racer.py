"""`racer HOME NAME RECEIPT GATE`: present one receipt from eight threads, and print each code and step.

No thread spends until the folder GATE shows that 32 of them, in all processes, have passed steps 1 to 7.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from appliance.core.codes import Unavailable
from appliance.home.layout import Home
from appliance.worker.boundary import Boundary
from tests.breaker.in_process import Parts
from tests.support.home import eventually


def main(home, name, receipt, gate):
    parts, spend = Parts(Home(Path(home)), name), Boundary._spend

    def spend_together(*arguments):
        Path(gate, os.urandom(8).hex()).touch()
        eventually(lambda: len(os.listdir(gate)) >= 32, "the others", 400)
        return spend(*arguments)

    def present():
        with suppress(Unavailable):  # a busy engine makes a receipt wait
            return parts.present(Path(receipt).read_bytes())

    Boundary._spend = spend_together
    with ThreadPoolExecutor(8) as threads:
        for verdict in threads.map(lambda _: eventually(present, "a verdict", 400), range(8)):
            print(verdict.code, verdict.step)
    parts.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
