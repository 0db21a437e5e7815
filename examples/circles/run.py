"""An exact problem: pack 26 circles in a unit square, so that their radii sum to as much as possible."""

import shutil
import sys
import tomllib
from pathlib import Path

from appliance.client import connect

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving

HERE = Path(__file__).parent


def main() -> None:
    with serving("circles", __doc__) as example:
        example.open("circles", HERE / "plan.toml")
        for name in ("grid", "overlapping", "search"):
            folder = shutil.copytree(HERE / "candidates" / name, example.work / name)
            shutil.copy(HERE / "drawing.py", folder)
            example.attempt("circles", folder)
        example.close("circles")
        with connect(example.work / "home") as client:
            found = client.wait("search").gauges["sum_of_radii"]
    record = tomllib.loads((HERE / "plan.toml").read_text())["gauges"]["sum_of_radii"]["target"]
    print(f"\nThe search's radii sum to {found}: {found / record:.3%} of the best published, {record}.")


if __name__ == "__main__":
    main()
