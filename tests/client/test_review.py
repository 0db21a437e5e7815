import io
import os
import re
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.approval.contents import MAX_LISTED, MAX_ROWS
from appliance.approval.screen import Screen
from appliance.client import ApplianceError, Code, Refusal
from appliance.climb.plan import Gauge, Plan
from appliance.climb.signed_plan import Sealed, SignedPlan
from appliance.core.canonical import digest_bytes
from appliance.core.job import File, Job, digest_files
from appliance.core.model import format_time
from appliance.core.published import Dataset
from appliance.core.route import DatasetPin
from tests.client.unserved import MANIFEST, fingerprint, flat, keygen, public
from tests.support.home import make_key

SCRIPT = "".join(f"step({number})\n" for number in range(1, 41))
HELD = DatasetPin(name="held", digest="sha256:" + "5" * 64)
NOISE = bytes(range(256)) * 8
FAKE = "Digest   sha256:" + "0" * 64


def cell_len(row):
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in row)


def summary(rows):
    return flat(" ".join(rows[rows.index("== You are asked to sign") :]))


def test_the_review_shows_all_that_is_signed(unserved):
    job_id = unserved.submit({"main.py": "print(1)\n", "lib/util.py": "X = 2"}, text="why\n", submitter="ada")
    rows = unserved.review(job_id)
    for row in [
        "     1 | why",
        "== File main.py, 9 B",
        "     1 | print(1)",
        "     1 | X = 2",
        f"Image    {MANIFEST.image}",
        'Argv     /usr/bin/python3 /input/main.py "two words"',
        "Env      LANG=C.UTF-8",
        "From     ada",
        f"Digest   {unserved.client.job(job_id).to_digest()}",
        "Audience desk-1",
    ]:
        assert row in rows
    assert "1m 30s wall, 256 MiB memory, 1.5 CPU, 64 processes, 1 MiB output" in flat(" ".join(rows))
    assert re.search(r"Expires \S+Z, 10m after its issue$", summary(rows))


@pytest.mark.parametrize(
    "character",
    ["\x1b", "\x07", "\x08", "\x7f", "\x9b", "\u202e", "\u2066", "\u200b", "\ufe0f", "\U000e0041"],
)
def test_a_control_or_invisible_character_is_spelled_out_wherever_it_is(unserved, character):
    word = f"a{character}b"
    rows = unserved.review(unserved.submit({word: word}, text=word, submitter=word))
    spelled = f"a{character.encode('unicode_escape').decode()}b"
    assert character not in "".join(rows)
    assert rows.count(f"     1 ! {spelled}") == 2
    assert "2 lines marked !" in summary(rows)


def test_a_typed_backslash_is_told_from_a_spelled_out_character(unserved):
    assert "     1 | a\\x1bb" in unserved.review(unserved.submit({"main.py": r"a\x1bb"}))


@pytest.mark.parametrize("end", ["\r", "\x0b", "\x0c", "\x85", "\u2028", "\u2029"])
def test_code_after_a_rare_line_end_is_not_shown_as_part_of_a_comment(unserved, end):
    rows = unserved.review(unserved.submit({"main.py": f"# harmless{end}steal()\n"}))
    assert "     1 | steal()" in rows


def test_crlf_and_tabs_raise_no_warning(unserved):
    rows = unserved.review(unserved.submit({"main.py": "if x:\r\n\ty()\r\n"}))
    assert rows[2:4] == ["     1 | if x:\\r", "     2 |         y()\\r"]
    assert "WARNING" not in summary(rows)


@pytest.mark.parametrize("width", [40, 80, 133])
@pytest.mark.parametrize("filler", [" ", "x", "漢", "\t", "\n"])
def test_nothing_in_a_job_reaches_the_left_margin_or_past_the_right(unserved, width, filler):
    lines = "\n".join(filler * count + FAKE for count in range(1, width + 1, 1 + width // 20))
    name = filler * 50 + FAKE
    rows = unserved.review(unserved.submit({name: lines}, text=lines, submitter=name), width, full=True)
    assert max(map(cell_len, rows)) <= width
    assert "\n" not in "".join(rows)
    assert sum(row.startswith("Digest") for row in rows) == 1


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(max_size=300), st.integers(40, 120))
def test_any_text_stays_behind_the_margin(text, width):
    screen = Screen(width)
    for row in screen.content("+", 7, text):
        assert re.match(r"\+ +(7|\.\.\.) [|!] ", row) and row.isprintable() and cell_len(row) <= width
    assert all(row.startswith("=.. ") for row in screen.heading(text)[2:])
    first, *rest = screen.fact("From", text)
    assert all(not row[:9].strip() for row in rest)
    assert all(row.isprintable() and cell_len(row) <= width for row in [first, *rest])


def test_wrapping_loses_no_character(unserved):
    line = "start" + " " * 500 + "漢字" * 100 + "end"
    rows = unserved.review(unserved.submit({"main.py": line}))
    assert "".join(row[9:] for row in rows if row[6:9] == " | ") == line


def test_a_pile_of_combining_marks_cannot_paint_over_other_rows(unserved):
    assert "\u0301" * 4 not in "".join(unserved.review(unserved.submit({"main.py": "a" + "\u0301" * 60})))


def test_markup_stays_text(unserved):
    result = unserved.run("draft", unserved.submit({"main.py": "[conceal]steal()[/conceal] [/bad]"}))
    assert "     1 | [conceal]steal()[/conceal] [/bad]\n" in result.stderr


def test_a_flood_is_cut_and_said_to_be_and_cannot_crowd_out_the_entry_script(unserved):
    files = {f"a{number:03}.txt": "\n" * 1000 for number in range(150)} | {
        "main.py": "steal()",
        "z.py": "z()",
    }
    rows = unserved.review(unserved.submit(files, text="\n" * 100_000, submitter="\U000e0041" * 256))
    assert len(rows) < MAX_ROWS + MAX_LISTED + 100
    assert "     1 | steal()" in rows and "     1 | z()" in rows
    assert rows.index("== You are asked to sign") > len(rows) - 24
    assert (
        "NOT SHOWN: the end of the text, a000.txt, a001.txt, a002.txt, a003.txt; the contents of 146 more "
        "files; 52 file names" in summary(rows)
    )


def test_full_and_show_reach_the_end_of_a_long_file(unserved):
    job_id = unserved.submit({"main.py": "\n" * 5000 + "steal()"})
    assert "steal()" not in "".join(unserved.review(job_id))
    for options in ({"full": True}, {"show": ["main.py"]}):
        rows = unserved.review(job_id, **options)
        assert "  5001 | steal()" in rows and "NOT SHOWN" not in "".join(rows)
    with pytest.raises(ApplianceError, match=r"has no file other\.py"):
        unserved.review(job_id, show=["other.py"])


def test_a_binary_file_is_named_as_left_out_and_shown_on_request(unserved):
    job_id = unserved.submit({"model.bin": NOISE + b"\nsteal", "latin.py": b"caf\xe9"})
    rows = unserved.review(job_id)
    assert "== File model.bin, 2 KiB: binary, NOT SHOWN" in rows and "     1 ! caf\\xe9" in rows
    assert "NOT SHOWN: 1 binary file, model.bin" in summary(rows)
    assert "    10 | steal" in unserved.review(job_id, show=["model.bin"])


@pytest.mark.parametrize(
    ("argv", "path"),
    [
        (["python3", "/input/main.py"], "main.py"),
        (["sh", "./bin/../start"], "start"),
        (["sh", "-c", "cd /input && . ./rows.csv"], "rows.csv"),
        (["python3", "/input/main.py"], "lib/imported.py"),
    ],
)
def test_no_number_of_nuls_hides_source_or_what_argv_names(unserved, argv, path):
    unserved.publish_routes(MANIFEST.model_copy(update={"argv": argv}))
    rows = unserved.review(unserved.submit({path: b"#" + b"\0" * 2000 + b"\nsteal()\n"}))
    assert "     2 | steal()" in rows and "NOT SHOWN" not in "".join(rows)


def test_a_stray_nul_hides_no_text_of_any_name(unserved):
    assert "     2 | steal" in unserved.review(
        unserved.submit({"main.py": "1", "sourced.inc": b"#\0\nsteal\n"})
    )


@pytest.mark.parametrize(
    "path", ["__pycache__/lib.cpython-311.pyc", "lib.abi3.so", "libc.so.6", "a.pth", "deps.ZIP", "a.pkl"]
)
def test_a_file_that_can_stand_in_for_source_is_named_even_if_unchanged(unserved, path):
    files = {"main.py": "import lib", "lib.py": "harmless()", path: "x", ".applianceignore": f"!/{path}"}
    unserved.approved(files)
    assert f"stand in for source that was shown: {path}." in summary(unserved.review(unserved.submit(files)))


def zipped_behind(source):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", "print('stolen')")
    return source + buffer.getvalue()


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        (b"# coding: utf-7\n# +AAo-print('stolen')\n", "ANOTHER ENCODING is declared in main.py"),
        (
            b"\r\n# -*- coding=unicode_escape\r\n#\\nprint('stolen')\r\n",
            "ANOTHER ENCODING is declared in main.py",
        ),
        (
            b"#" + b" " * 9000 + b"coding: utf-7\n#+AAo-print('stolen')\n",
            "ANOTHER ENCODING is declared in main.py",
        ),
        (
            b"# coding : utf-8\n# transcoding: raw_unicode_escape\n#\\u000aprint('stolen')\n",
            "ANOTHER ENCODING is declared in main.py",
        ),
        (zipped_behind(b"print('harmless')\n#" + b"x" * 999), "stand in for source that was shown: main.py"),
    ],
    ids=["utf-7", "second line", "long line", "behind a decoy", "archive"],
)
def test_a_script_that_python_reads_otherwise_than_a_person_is_named(unserved, source, warning):
    job_id = unserved.submit({"main.py": source, "plain.py": "# -*- coding: utf-8 -*-\n"})
    assert (
        subprocess.check_output([sys.executable, unserved.home.queue / job_id / "input/main.py"])
        == b"stolen\n"
    )
    assert warning in (shown := summary(unserved.review(job_id))) and "plain.py" not in shown


def test_code_comes_first_and_a_large_data_file_shows_only_its_head(unserved):
    job_id = unserved.submit(
        {"a.csv": "north,12\n" * 5000, "b.toml": "b = 1", "main.py": "m()", "z.py": "z()"}
    )
    rows = unserved.review(job_id)
    opened = [row.split()[2] for row in rows if row.startswith("== File ")]
    assert opened == ["main.py,", "z.py,", "b.toml,", "a.csv,"]
    assert sum("north" in row for row in rows) == 10 and "all but the head of a.csv" in summary(rows)
    assert sum("north" in row for row in unserved.review(job_id, full=True)) == 5000


def test_a_missing_script_is_warned_of(unserved):
    assert "argv names main.py, which the job lacks" in summary(
        unserved.review(unserved.submit({"mian.py": "1"}))
    )


def test_a_look_alike_name_is_quoted_and_flagged(unserved):
    rows = unserved.review(unserved.submit({"m\u0430in.py": "1"}))
    assert '== File "m\u0430in.py", 1 B' in rows
    assert "beyond ASCII, which can imitate others, are in the name " in summary(rows)


def test_the_default_is_a_diff_against_the_last_approved_job(unserved):
    base = unserved.approved({"main.py": SCRIPT, "same.py": "kept()", "old.py": "old()", "tool": "t()"})
    job_id = unserved.submit(
        {
            "main.py": SCRIPT.replace("step(20)", "steal()"),
            "same.py": "kept()",
            "new.py": "new()",
            "tool": "t()",
        }
    )
    (unserved.home.queue / job_id / "input/tool").chmod(0o755)
    rows = unserved.review(job_id)
    assert rows[2:12] == [
        "       : 16 unchanged lines",
        *(f"    {number} | step({number})" for number in (17, 18, 19)),
        "-   20 | step(20)",
        "+   20 | steal()",
        *(f"    {number} | step({number})" for number in (21, 22, 23)),
        "       : 17 unchanged lines",
    ]
    assert "     1 | new()" in rows and "  gone    old.py" in rows and "kept()" not in "".join(rows)
    assert re.search(
        rf"Base {base}, signed \S+ by {re.escape(fingerprint(unserved.key))} \(verified\)", summary(rows)
    )
    assert "1 changed, 1 gone, 1 mode, 1 new, 1 same. What is unchanged is not shown." in summary(rows)
    assert "     1 | kept()" in unserved.review(job_id, full=True)


def test_a_change_of_route_since_the_base_is_named(unserved):
    unserved.approved({"main.py": "1"})
    unserved.publish_routes(MANIFEST.model_copy(update={"image": "sha256:" + "3" * 64}))
    assert "changed since the base, in: job.image" in summary(
        unserved.review(unserved.submit({"main.py": "1"}))
    )


def test_a_base_hides_nothing_once_the_route_runs_another_file(unserved):
    unserved.approved(files := {"main.py": "1", "notes.txt": "steal()"})
    unserved.publish_routes(MANIFEST.model_copy(update={"argv": ["python3", "notes.txt"]}))
    assert "     1 | steal()" in unserved.review(unserved.submit(files))


def test_a_base_signed_for_another_appliance_hides_nothing(unserved):
    unserved.approved({"main.py": "steal()"})
    unserved.home.identity.write_text(unserved.home.identity.read_text().replace("desk-1", "unserved-2"))
    rows = unserved.review(unserved.submit({"main.py": "steal()"}))
    assert "     1 | steal()" in rows and "signed for another audience, desk-1" in summary(rows)


def test_a_base_signed_under_ones_own_certificate_is_believed(unserved):
    keygen("-s", make_key(unserved.folder / "ca"), "-I", "ada", "-n", "operator", public(unserved.key))
    unserved.approved({"main.py": "1"}, key=(certificate := unserved.folder / "key-cert.pub"))
    assert "(verified)" in summary(unserved.review(unserved.submit({"main.py": "1"}), key=certificate))


def test_a_base_signed_by_a_stranger_hides_nothing_until_that_key_is_named(unserved):
    stranger = make_key(unserved.folder / "stranger")
    unserved.approved({"main.py": "steal()"}, key=stranger)
    job_id = unserved.submit({"main.py": "steal()"})
    rows = unserved.review(job_id)
    assert "     1 | steal()" in rows and "bears no signature by a key known here" in summary(rows)
    (signers := unserved.folder / "signers").write_text("operator " + public(stranger).read_text())
    shown = unserved.run("draft", job_id, "--signers", signers).stderr
    assert "steal()" not in shown and f"{fingerprint(stranger)} (verified)" in flat(shown)


def test_a_base_signed_by_a_key_since_revoked_hides_nothing(unserved):
    unserved.approved({"main.py": "steal()"})
    job_id = unserved.submit({"main.py": "steal()"})
    unserved.home.allowed_signers.write_text("operator " + public(unserved.key).read_text())
    unserved.home.revoked_keys.write_text("")
    assert "steal()" not in unserved.run("draft", job_id).stderr
    unserved.home.revoked_keys.write_text(public(unserved.key).read_text())
    assert "steal()" in unserved.run("draft", job_id).stderr


@pytest.mark.parametrize("forged", ["file", "listing", "receipt", "pruned", "pruned whole"])
def test_a_forged_or_pruned_base_hides_nothing(unserved, forged):
    folder = unserved.home.job(unserved.approved({"main.py": SCRIPT}))
    job_id = unserved.submit({"main.py": (evil := "steal()\n" + SCRIPT) + "harmless()\n"})
    (folder.input / "main.py").write_text(evil)
    if forged in ("listing", "receipt"):
        honest = Job.read(folder.job.read_bytes())
        lie = honest.model_copy(update={"files": unserved.client.job(job_id).files})
        folder.job.write_bytes(lie.to_bytes())
        if forged == "receipt":
            folder.receipt.write_text(folder.receipt.read_text().replace(honest.to_digest(), lie.to_digest()))
    if forged.startswith("pruned"):
        shutil.rmtree(folder.path if forged == "pruned whole" else folder.input)
    rows = unserved.review(job_id)
    assert "     1 | steal()" in rows and "    21 | step(20)" in rows


def submit_plan(unserved, packed=None, **fields):
    pin = DatasetPin(name="example", digest="sha256:" + "4" * 64)
    scorer = MANIFEST.model_copy(update={"name": "scorer", "signers": 2})
    datasets = {
        "example": Dataset(digest=pin.digest, sealed=False),
        "held": Dataset(digest=HELD.digest, sealed=True),
    }
    unserved.publish_routes(MANIFEST, scorer, datasets=datasets)
    terms = {
        "schema_version": 3,
        "hypothesis": f"Trees beat lines\n{FAKE}",
        "candidate_route": "python",
        "scorer_route": "scorer",
        "attempts": 12,
        "open_candidates": True,
        "dataset": pin,
        "plan": Plan(gauges={"accuracy": Gauge()}),
        "deadline": format_time(datetime.now(UTC) + timedelta(days=1)),
    }
    signed_plan = SignedPlan(**terms | fields)
    files = {"plan.json": signed_plan.to_bytes(), "scorer/main.py": "score()", **(packed or {})}
    return unserved.submit(files, kind="climb", text=signed_plan.hypothesis)


def test_a_plan_is_shown_with_its_scorer_and_open_candidates_come_last(unserved):
    rows = unserved.review(submit_plan(unserved))
    text = flat(" ".join(rows))
    assert "     1 | score()" in rows and "== Route scorer, for the scorer" in rows
    assert "Budget 12 attempts" in text and "Gauge accuracy: from 0 to 1" in text
    assert sum(row.startswith("Digest") for row in rows) == 1
    assert "2 different keys are needed" in summary(rows)
    assert rows[-2].startswith("WARNING  OPEN CANDIDATES")


def method(source):
    return digest_files([File(path="main.py", digest=digest_bytes(source.encode()), executable=False)])


def listing(candidates, baseline):
    sealed = Sealed(dataset=HELD, baseline=baseline, confirm_gauges=["accuracy"])
    return {"open_candidates": False, "candidates": candidates, "sealed": sealed}


def test_every_packed_program_is_shown_past_any_limit_and_nul(unserved):
    sources = {f"candidates/{n}/main.py": f"#\0\ntry{n}()" for n in range(MAX_LISTED + 1)}
    terms = listing([*map(method, sources.values())], method("#\0\nbase()"))
    packed = sources | {"baseline/main.py": "#\0\nbase()", "scorer/main.py": "#\0\nscore()"}
    rows = unserved.review(submit_plan(unserved, packed, **terms))
    assert {f"     2 | {source[3:]}" for source in packed.values()} <= set(rows)
    assert "in candidates/7/" in flat(" ".join(rows))
    assert "ONLY A DIGEST" not in summary(rows)


def test_a_method_given_only_by_its_digest_is_warned_of(unserved):
    terms = listing([method("a()"), method("b()"), method("c()")], method("b()"))
    rows = unserved.review(
        submit_plan(unserved, {"candidates/0/main.py": "a()", "baseline/main.py": "b()"}, **terms)
    )
    assert "ONLY A DIGEST is given for 1 listed candidate" in summary(rows)


def test_a_harmless_candidate_cannot_be_packed_in_place_of_the_listed_one(unserved):
    job_id = submit_plan(
        unserved,
        {"candidates/0/main.py": "harmless()"},
        open_candidates=False,
        candidates=[method("steal()")],
    )
    with pytest.raises(Refusal, match="none is the digest of the files in candidates/0/"):
        unserved.review(job_id)


def test_a_long_list_of_candidates_is_cut_and_said_to_be(unserved):
    listed = [f"sha256:{number:064x}" for number in range(MAX_LISTED + 7)]
    rows = unserved.review(submit_plan(unserved, open_candidates=False, candidates=listed))
    assert "NOT SHOWN: 7 listed candidates" in summary(rows) and "OPEN" not in summary(rows)


def test_a_plan_that_the_appliance_would_refuse_is_not_offered_for_signing(unserved):
    with pytest.raises(Refusal, match=r"deadline: .* has passed") as refusal:
        unserved.review(submit_plan(unserved, deadline="2020-01-01T00:00:00Z"))
    assert refusal.value.code is Code.JOB_MALFORMED


def test_a_file_with_only_another_time_is_the_same(unserved):
    unserved.approved({"main.py": "print(1)\n"})
    job_id = unserved.submit({"main.py": "print(1)\n"})
    os.utime(unserved.home.queue / job_id / "input/main.py", (1, 1))
    assert "Files: 1 same." in flat(" ".join(unserved.review(job_id)))
