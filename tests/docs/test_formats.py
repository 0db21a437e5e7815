"""docs/formats.md is the contract, so it is held to the code."""

import json
import re
from pathlib import Path

import pytest

from appliance.climb.signed_plan import SignedPlan
from appliance.core.canonical import digest_value
from appliance.core.codes import Code
from appliance.core.grant import GrantTerms, HolderStatement
from appliance.core.held import Commitments
from appliance.core.job import Job, Request, digest_files
from appliance.core.published import Identity
from appliance.core.receipt import Receipt
from appliance.core.route import Manifest
from appliance.core.settings import Settings
from appliance.core.verdict import Admission, Cancellation, HeldFile, Rejection, Verdict

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs" / "formats.md").read_text()
SECTIONS = {section.partition("\n")[0]: section for section in PAGE.split("\n## ")}
MODELS = {
    "Plan": SignedPlan,
    "Commitments": Commitments,
    "Release": Receipt,
    "Grant terms": GrantTerms,
    "Holder statement": HolderStatement,
} | {
    model.__name__: model
    for model in (Request, Job, Manifest, Receipt, Rejection, Cancellation, Admission, Verdict, Identity)
}


def example(title):
    return re.search(r"```json\n(.*?)```\n\nDigest: `(.*?)`", SECTIONS[title], re.DOTALL).groups()


@pytest.mark.parametrize("title", MODELS)
def test_each_example_is_read_whole_and_has_its_digest(title):
    text, digest = example(title)
    assert digest_value(json.loads(text)) == digest
    assert MODELS[title].model_validate_json(text).to_digest() == digest


@pytest.mark.parametrize(
    ("version", "digest"),
    [
        (1, "sha256:5b6d8657a7a0ca3c4e5a9136f3cc26eaab24af7c2313cc5e9f51b18dd0eb6add"),
        (2, "sha256:61e5243045bde1dac7d3c39309d08ae1c9c9ec110a4636b6648eaabbb608852c"),
    ],
)
def test_a_plan_of_an_earlier_version_keeps_its_digest(version, digest):
    text = (CHECKOUT / f"tests/fixtures/plans/version-{version}.json").read_text()
    assert SignedPlan.model_validate_json(text).to_digest() == digest_value(json.loads(text)) == digest


def test_the_examples_are_bound_to_each_other():
    job_text, job_digest = example("Job")
    receipt = Receipt.parse(json.loads(example("Receipt")[0]))
    assert receipt.job_digest == job_digest
    assert receipt.routes["job"].to_digest() == example("Manifest")[1]
    assert digest_files(Job.read(job_text).files) == example("Method")[1]
    held_text, commitment = example("Commitment")
    assert HeldFile.read(held_text).commitment == commitment
    assert Commitments.read(example("Commitments")[0]).commitments == [commitment]
    assert Receipt.read(example("Release")[0]).release.commitments == [commitment]


def test_the_table_has_every_code_with_its_step():
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|", SECTIONS["Codes"], re.MULTILINE)
    assert [(int(step), name) for step, name in rows] == [(code.step, code.value) for code in Code]


def test_the_settings_shown_are_all_of_them_with_their_defaults():
    text = re.search(r"```toml\n(.*?)```", SECTIONS["Settings"], re.DOTALL)[1]
    assert Settings.parse_toml(text.encode()) == Settings(schema_version=1)
    assert set(re.findall(r"^(?:# )?(\w+) =", text, re.MULTILINE)) == set(Settings.model_fields)
