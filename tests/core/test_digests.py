"""A digest depends on all of its content, and on nothing else."""

import hashlib
from itertools import takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.canonical import canonical, load_json
from appliance.core.job import File, Job, Request
from appliance.core.route import Limits, Manifest, differences
from tests.core.samples import DIGEST, MANIFEST, places, with_value
from tests.support.vectors import VECTORS, needs_vectors

names = st.text(st.characters(exclude_characters="/.\0", exclude_categories=["Cs"]), min_size=1, max_size=4)
files = st.builds(
    File,
    path=st.lists(names, min_size=1, max_size=3).map("/".join),
    digest=st.sampled_from([DIGEST, DIGEST[:-1] + "b"]),
    executable=st.booleans(),
)
file_lists = st.lists(files, max_size=5, unique_by=lambda file: file.path)
requests = st.builds(
    Request,
    schema_version=st.just(1),
    kind=st.sampled_from(["job", "climb"]),
    id=st.sampled_from(["a", "ab"]),
    route=st.sampled_from(["c", "bc"]),
    text=st.text(max_size=4),
    submitter=st.text(max_size=4),
)


@needs_vectors
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_canonical_form_matches_the_public_vectors(name):
    given, expected = ((VECTORS / "jcs" / side / f"{name}.json").read_bytes() for side in ("input", "output"))
    assert canonical(load_json(given)) == expected


@given(requests, file_lists)
def test_a_jobs_digest_is_that_of_the_documented_object_with_files_in_utf8_order(request, listed):
    ordered = sorted(listed, key=lambda file: file.path.encode())
    value = dict(request) | {"files": [file.model_dump() for file in ordered]}
    assert Job.of(request, listed).to_digest() == "sha256:" + hashlib.sha256(canonical(value)).hexdigest()


@given(requests, file_lists, st.data())
def test_jobs_share_a_digest_only_if_they_are_the_same_job(request, listed, data):
    other = data.draw(st.just(request) | requests), data.draw(st.permutations(listed) | file_lists)
    is_same = (request, set(listed)) == (other[0], set(other[1]))
    assert (Job.of(request, listed).to_digest() == Job.of(*other).to_digest()) == is_same


def test_files_are_ordered_by_utf8_and_not_by_utf16_or_by_folder():
    paths = ["a-b", "a/b", "\uffff", "\U00010000"]
    listed = [File(path=path, digest=DIGEST, executable=False) for path in reversed(paths)]
    job = Job.of(Request(schema_version=1, id="a", route="b"), listed)
    assert [file.path for file in job.files] == paths


def test_every_field_of_a_manifest_changes_its_digest_and_is_named_as_the_difference():
    limits = MANIFEST["limits"] | {"disk_bytes": 1 << 30, "grace_seconds": 5}
    one = MANIFEST | {"limits": limits, "device": "example.com/gpu=0", "policy_version": 3}
    sets = [MANIFEST["dataset"], MANIFEST["dataset"] | {"name": "words"}]
    several = one | {"dataset": None, "datasets": sets}
    assert (several.keys(), limits.keys()) == (Manifest.model_fields.keys(), Limits.model_fields.keys())
    for fields in one, several:
        manifest = Manifest.parse(fields)
        for path, value in places(fields):
            if isinstance(value, int | str) and path != ("schema_version",):
                other = value + 1 if isinstance(value, int) else value[:-1] + "b"
                changed = Manifest.parse(with_value(fields, path, other))
                named = takewhile(lambda part: isinstance(part, str), path)
                assert changed.to_digest() != manifest.to_digest()
                assert differences(manifest, changed) == [".".join(named)]
