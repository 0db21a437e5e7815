import re
import subprocess
import sys
from pathlib import Path

import appliance.climb
from appliance.climb import Gauge
from appliance.experiment.plan.planfile import PlanFile, SealedTable

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("climbs.md", "climb-library.md"))


def test_the_librarys_example_prints_what_the_page_says():
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", PAGE, re.DOTALL).groups()
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == printed


def test_the_page_names_every_field_of_a_plan_and_every_public_name():
    fields = {
        *PlanFile.model_fields,
        *Gauge.model_fields,
        *(f"sealed.{name}" for name in SealedTable.model_fields),
    }
    quoted = " ".join(re.findall(r"`([^`\n]+)`", PAGE))
    assert [
        name for name in (*fields - {"schema_version"}, *appliance.climb.__all__) if name not in quoted
    ] == []
