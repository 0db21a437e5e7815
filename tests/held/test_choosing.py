"""Which of the decrypted files an operator is shown, and is given to open."""

import json
from dataclasses import replace

import pyrage
import pytest

from appliance.approval.held import HeldResults
from appliance.approval.release import Release
from appliance.approval.signing import Signing
from appliance.core.codes import ApplianceError
from tests.support.private import ANALYSIS, TABLE, published_results, run_held
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine


def decrypted(appliance, code, folder):
    identity = pyrage.ssh.Identity.from_buffer(appliance.key.read_bytes())
    return HeldResults.take(appliance.client, run_held(appliance, code), folder / "held", [identity])


@pytest.mark.parametrize("names", [[], ["output"], ["table.csv", "rows.csv"]])
def test_a_gateway_cannot_hide_a_file_by_saying_that_it_is_released(private, tmp_path, names):
    honest = decrypted(private, ANALYSIS, tmp_path)
    lied_to = replace(honest, released=frozenset({"output/rows.csv"}))
    assert "output/rows.csv" in [file.path for file in lied_to.choose(names)]
    assert lied_to.choose(names) == honest.choose(names)


def test_nor_can_it_make_signing_for_a_file_seem_harmless(private, tmp_path):
    def review(results):
        signing = Signing(client=private.client, width=80, key=private.key)
        return list(Release(signing, results, results.choose([])).rows(full=False))

    honest = decrypted(private, ANALYSIS, tmp_path)
    assert review(replace(honest, released=frozenset({"output/rows.csv"}))) == review(honest)


def test_a_file_can_be_in_two_releases(private, tmp_path):
    job_id = run_held(private)
    for more in ([], ["--file", "stdout"]):
        private.cli("release", job_id, "--key", private.key, "--yes", "--file", "table.csv", *more)

    expected = {"output/table.csv": TABLE.encode(), "stdout": b"counted 1\n"}
    assert published_results(private.home, job_id) == expected
    assert sorted(private.client.fetch(job_id, tmp_path / "fetched")) == sorted(expected)
    private.await_checkpoint()
    assert verify(private.home.root).releases == 2
    private.cli("export", job_id, "--out", tmp_path / "evidence")
    keys = ["--appliance", private.home.identity, "--signers", private.home.allowed_signers]
    private.cli("verify", tmp_path / "evidence", *keys)


def test_a_save_that_fails_leaves_no_private_file_behind(private, tmp_path):
    results = decrypted(private, ANALYSIS + "open('.' + 'a' * 254, 'w')", tmp_path)
    with pytest.raises(ApplianceError, match="aaa"):
        results.save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_notebooks_outputs_are_shown_before_they_are_released(private):
    cell = {"cell_type": "code", "metadata": {}, "source": "", "outputs": [{"text": "Ada owes 12"}]}
    notebook = json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1)
    job_id = run_held(private, f"open('/output/a.ipynb', 'w').write({notebook!r})")
    assert "Ada owes 12" in private.cli("release", job_id, "--key", private.key, "--no-sign").stderr
