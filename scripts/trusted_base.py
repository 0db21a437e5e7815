"""Count what an auditor must read: `python -m scripts.trusted_base`.

A part is the project's modules that importing it loads, less those of the parts above it.
"""

import sys
from importlib import import_module
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "appliance"
PARTS = {
    "the boundary, for a plain job": ["worker.boundary", "worker.permits.job"],
    "intake, upkeep and the command": ["cli.serve", "worker.service"],
    "grants": ["worker.permits.grant"],
    "climbs": ["worker.permits.climb"],
    "the review and signing": ["cli.approve"],
    "the review of held results": ["cli.release"],
}


def loaded() -> set[Path]:
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "appliance"]
    return {Path(module.__file__ or "") for module in modules}


def main() -> None:
    counted: set[Path] = set()
    for part, names in PARTS.items():
        for name in names:
            import_module(f"appliance.{name}")
        files = loaded() - counted
        counted |= files
        lines = sum(len(path.read_text().splitlines()) for path in files)
        print(f"{part}: {lines} lines in {len(files)} modules")
        if "--list" in sys.argv:
            for path in sorted(files):
                print(f"  {len(path.read_text().splitlines()):4} {path.relative_to(PACKAGE)}")
    sources = (PACKAGE / "sandbox/supervisor").iterdir()
    print(f"the supervisor: {sum(len(path.read_text().splitlines()) for path in sources)} lines of C")


if __name__ == "__main__":
    main()
