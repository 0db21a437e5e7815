"""Whether a sealed set is new by its items: how files are split, and how often the check is wrong."""

import csv
import io
import itertools
import json
import random

import pytest
from scipy import stats

from appliance.climb import overlap as module
from appliance.climb.distributions import sign_test
from appliance.climb.overlap import Fingerprint, overlap
from appliance.home.items import Place, fingerprint, places_holding
from appliance.home.training import training_tables

SALT = b"salt" * 8
ROWS = [(n, n / 4, f"wörd {n}") for n in range(100, 130)]
CLEAN = "id,x,y,z\n" + "".join(f"{at},{x},{y},{z}\n" for at, (x, y, z) in enumerate(ROWS))


@pytest.fixture
def stored(tmp_path):
    numbers = itertools.count()

    def store(files):
        folder = tmp_path / str(next(numbers))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return store


def given_away(sealed, open_set, shared, salt):
    return next((each for each in training_tables(sealed, open_set, shared, salt) if each.leak), None)


def of_values(values):
    return Fingerprint.of(random.Random(value).getrandbits(64) for value in values)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").replace("ö", "o\u0308"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n",
        "ID;x;y;z\n" + "".join(f"r{x};{x};{str(y).replace('.', ',')};{z}\n" for x, y, z in reversed(ROWS)),
        "Unnamed: 0,row_id,x,y,z\n" + "".join(f"{x},{x},{x},{y},{z}\n" for x, y, z in ROWS),
        "sep=,\nAn export,,,\n" + CLEAN,
        "x,y,z\n" + "".join(f"{x},{y},{z}\n" for x, y, z in ROWS),
        "\tx\ty\tz\n" + "".join(f"{x}\t{x}\t{y}\t{z}\n" for x, y, z in ROWS),
        '"z","y","id","x"\n' + "".join(f'"{z}", {y:.3f},{x},"{x}.0"\n' for x, y, z in ROWS),
        "An export\nx,y,z\n" + "".join(f"{x},{y},{z}\n" for x, y, z in ROWS),
        "Exported on Monday, at noon\nid;x;y;z\n" + "".join(f"{x};{x};{y};{z}\n" for x, y, z in ROWS),
        "index,x,y,z\n" + "".join(f"{x},{x},{y},{z}\n" for x, y, z in ROWS),
        "id,x,y,z\n" + "".join(f"{x},{x:.2E},{y:e},{z}\n" for x, y, z in ROWS),
        "".join(f"{x},{y},{z}\n" for x, y, z in ROWS),
        CLEAN.replace("\n", ",\n"),
        "# a, b, c, d, e\n" * 12 + CLEAN,
        "An export\n,z,x,y\n" + "".join(f"{x},{z},{x},{y}\n" for x, y, z in ROWS),
    ],
    ids=[
        "windows",
        "old mac",
        "blank lines",
        "semicolons and new ids",
        "other ids",
        "a title",
        "no id",
        "a pandas index",
        "quoted and reordered",
        "a title and no id",
        "a title with another separator",
        "an index",
        "exponents",
        "no header",
        "a separator at each line's end",
        "comments",
        "a title and an index",
    ],
)
def test_a_table_has_the_same_items_however_it_is_saved(stored, saved):
    clean, other = (fingerprint(stored({"inputs/a.csv": text}), [], SALT) for text in (CLEAN, saved))
    assert other == clean and clean.items == len(ROWS)


OBJECTS = [{"id": 7 + at, "z": z, "x": x, "y": y} for at, (x, y, z) in enumerate(ROWS)]
INDEXED = [{"index": x, "z": z, "x": x, "y": y} for x, y, z in ROWS]
JSON_FORMS = {
    "records": OBJECTS,
    "wrapped": {"data": OBJECTS},
    "keyed": {"rows": {each["id"]: each for each in OBJECTS}},
    "columns": {key: [each[key] for each in OBJECTS] for key in OBJECTS[0]},
    "pandas columns": {key: {at: each[key] for at, each in enumerate(OBJECTS)} for key in "zxy"},
    "pandas split": {"columns": [*"xyz"], "index": [*range(len(ROWS))], "data": ROWS},
    "pandas table": {"schema": {"fields": [{"name": key} for key in "xyz"]}, "data": INDEXED},
    "pandas values": ROWS,
}


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        *(("a.json", json.dumps(value, indent=2)) for value in JSON_FORMS.values()),
        *((name, "\r\n".join(map(json.dumps, INDEXED))) for name in ("a.jsonl", "a.json")),
    ],
    ids=[*JSON_FORMS, "lines", "lines as .json"],
)
def test_a_table_has_the_same_items_as_json(stored, name, saved):
    files = {f"inputs/deep/{name}": saved, "inputs/.DS_Store": b"\0"}
    assert fingerprint(stored(files), [], SALT) == fingerprint(stored({"inputs/a.csv": CLEAN}), [], SALT)


def test_a_column_that_the_labels_have_too_is_still_an_input(stored):
    def stores(start):
        rows = "".join(f"{store},{day}\n" for store in range(start, start + 10) for day in range(20))
        files = {"inputs/a.csv": "store_id,day\n" + rows, "labels/a.csv": "store_id,day,sales\n"}
        return fingerprint(stored(files), [], SALT)

    assert [overlap(stores(start), stores(0)).shared for start in (5, 10)] == [100, 0]


@pytest.mark.parametrize(("leaked", "leak"), [(0, None), (60, Place("inputs/train/all.csv"))])
def test_a_subset_of_a_training_table_does_not_hide_its_sealed_rows(stored, leaked, leak):
    tables = {"all": range(200 - leaked, 2200), "small": range(500, 2000), "few": range(leaked // 20)}
    files = {
        f"inputs/train/{name}.csv": "x,label\n" + numbered("{n},a", rows) for name, rows in tables.items()
    }
    sealed = stored(files | {"inputs/test.csv": "x\n" + numbered("{n}", range(200))})
    (found,) = training_tables(sealed, stored({"inputs/a.txt": "a"}), ["train"], SALT)
    assert (found.leak, found.overlap.shared) == (leak, leaked + leaked // 20)


def test_training_tables_are_searched_together(stored):
    files = {f"inputs/train/{n}.csv": f"x,label\n{n},a\n" + "0,a\n" * (n == 0) for n in range(20)}
    sealed = stored(files | {"inputs/test.csv": "x\n" + numbered("{n}", range(20))})
    found = given_away(sealed, stored({"inputs/a.txt": "a"}), ["train"], SALT)
    assert (found.leak, found.overlap.shared) == (Place("inputs/train/0.csv"), 20)


@pytest.mark.parametrize("shared", ["*/*.csv", "input*", "t?st.csv", "[t]est.csv", "*" * 500 + "x"])
def test_a_shared_pattern_leaves_out_only_what_it_names(stored, shared):
    assert fingerprint(stored({"inputs/test.csv": CLEAN}), [shared], SALT).items == len(ROWS)


@pytest.mark.parametrize("suffix", ["json", "csv", "txt"])
def test_among_many_files_a_copied_one_shows_although_its_rows_repeat_by_nature(stored, suffix):
    def grids(start):
        files = {}
        for seed in range(start, start + 60):
            rng = random.Random(seed)
            grid = [rng.choices(range(2), k=3) for _ in range(9)]
            files[f"inputs/{seed - start}.{suffix}"] = (
                json.dumps({"grid": grid}) if suffix == "json" else as_table(None)(grid)
            )
        return fingerprint(stored(files), [], SALT)

    assert [overlap(grids(start), grids(0)).is_too_much for start in (30, 60)] == [True, False]


def test_labels_that_are_keyed_by_id_keep_it_where_the_inputs_are_only_ids(stored):
    def labelled(start):
        labels = json.dumps({f"p{n}": n % 2 for n in range(start, start + 100)})
        return fingerprint(stored({"inputs/a.csv": "id\n1\n", "labels/a.json": labels}), [], SALT)

    assert [overlap(labelled(start), labelled(0)).shared for start in (50, 100)] == [50, 0]


def test_what_cannot_be_split_is_named_and_still_counts(stored):
    files = {
        "inputs/a.npy": b"\x93NUMPY\0\1",
        "inputs/b.json": '[\n{"x": 1},\n{"x": 2}\n',
        "inputs/c.txt": "one line",
        "inputs/d.json": "[" * 100_000,
        "inputs/e.txt": b"caf\xe9\nth\xe9\n",
        "inputs/f.csv": "id,text\n1," + "long " * 100_000 + "\n2,short\n",
        "inputs/ids.csv": "id\n1\n2\n",
    }
    found = fingerprint(stored(files), [], SALT)
    assert found.unsplit == ("inputs/a.npy", "inputs/b.json", "inputs/c.txt", "inputs/d.json")
    assert found.items == 1 + 3 + 1 + 1 + 2 + 2


@pytest.mark.parametrize("shared", ["train", "train/", "./train/a.csv", "inputs/train"])
def test_shared_paths_are_left_out_and_the_labels_stand_in_if_no_input_is_left(stored, shared):
    files = {"inputs/train/a.csv": CLEAN, "labels/test.txt": "a\nb\n"}
    assert fingerprint(stored(files), [shared], SALT).items == 2
    assert fingerprint(stored(files | {"inputs/training.txt": "a\nb\nc\n"}), [shared], SALT).items == 3


def test_a_cell_that_says_id_does_not_make_its_row_the_header(stored):
    assert (
        fingerprint(stored({"inputs/a.csv": "town,state\nSalem,OR\nBoise,ID\nReno,NV\n"}), [], SALT).items
        == 3
    )


@pytest.mark.parametrize("name", ["inputs/a.csv", "inputs/a.data"])
def test_rows_of_zeros_and_ones_with_no_id_are_told_apart(stored, name):
    rng = random.Random(0)
    rows = [",".join(rng.choices("01", k=60)) + "\n" for _ in range(400)]
    header = ",".join(f"c{n}" for n in range(60)) + "\n"
    spent, shorter, fresh = (
        fingerprint(stored({name: header + "".join(part)}), [], SALT)
        for part in (rows[:200], rows[1:200], rows[200:])
    )
    # As text, the header is a line like any other.
    assert overlap(shorter, spent).is_too_much and overlap(fresh, spent).shared == name.endswith(".data")


def test_where_the_inputs_are_only_ids_the_ids_tell_the_items_apart(stored):
    def with_ids(ids):
        files = {
            "inputs/test.csv": "id\n" + "".join(f"{n}\n" for n in ids),
            "labels/test.csv": "id,label\n" + "".join(f"{n},{n % 2}\n" for n in ids),
        }
        return fingerprint(stored(files), [], SALT)

    first = with_ids(range(100))
    assert [overlap(with_ids(ids), first).is_too_much for ids in (range(100, 200), range(1, 100))] == [
        False,
        True,
    ]


@pytest.mark.parametrize("holder", ["sealed", "open"])
@pytest.mark.parametrize(
    ("extra", "start", "is_leak"),
    [("label", 0, True), ("target", 0, True), ("", 0, True), ("label", 500, False), ("age", 0, False)],
)
def test_a_training_table_that_has_the_sealed_rows_with_their_labels_is_found(
    stored, holder, extra, start, is_leak
):
    train = {
        "inputs/train.csv": f"z,{extra},y,x\n" + "".join(f"{z},a,{y},{x + start}\n" for x, y, z in ROWS[:20])
    }
    files = {
        "sealed": {"inputs/test.csv": CLEAN, "labels/test.csv": "id,label\n"},
        "open": {"inputs/a.txt": "a"},
    }
    folders = {name: stored(each | (train if name == holder else {})) for name, each in files.items()}
    found = given_away(folders["sealed"], folders["open"], ["train.csv"], SALT)
    assert (found and (*found[:2], found[2].shared)) == (
        (folders[holder], Place("inputs/train.csv"), 20) if is_leak else None
    )


def compare(stored, name, ours, theirs, shared=()):
    return overlap(*(fingerprint(stored({f"inputs/{name}": text}), shared, SALT) for text in (ours, theirs)))


def numbered(form, numbers, first_id=0):
    return "".join(form.format(id=first_id + at, n=n) + "\n" for at, n in enumerate(numbers))


ELEMENTS = {
    "objects": lambda n: {"x": n, "text": f"w{n}"},
    "vectors": lambda n: [n, n + 0.5],
    "words": "w{}".format,
    "numbers": float,
}


@pytest.mark.parametrize("kind", ELEMENTS)
@pytest.mark.parametrize("others", [{"train": 400}, {"train": 100}, {"a": 90, "b": 110}])
def test_every_array_of_a_json_file_is_compared(stored, kind, others):
    def saved(start, test_start):
        arrays = {
            key: range(start + 1000 * at, start + 1000 * at + size)
            for at, (key, size) in enumerate(others.items())
        } | {"test": range(test_start, test_start + 100)}
        return json.dumps({"data": {key: [*map(ELEMENTS[kind], each)] for key, each in arrays.items()}})

    copied, fresh = (compare(stored, "a.json", saved(10_000, start), saved(20_000, 0)) for start in (0, 100))
    assert (copied.is_too_much, copied.shared, fresh.shared) == (True, 100, 0)


def test_an_array_that_is_meant_to_be_in_both_is_named_and_can_be_listed_as_shared(stored):
    def saved(start):
        return json.dumps({"classes": [*"abcdefghijklmnop"], "rows": [*range(start, start + 100)]})

    found = compare(stored, "a.json", saved(0), saved(100))
    assert places_holding(stored({"inputs/a.json": saved(0)}), [], SALT, found.hashes) == [
        Place("inputs/a.json", "/classes")
    ]
    assert compare(stored, "a.json", saved(0), saved(100), ["a.json/classes"]).shared == 0
    assert compare(stored, "a.json", saved(0), saved(50), ["*.json/classes"]).shared == 50


def test_where_each_item_has_a_file_the_whole_object_counts_and_metadata_is_never_shared(stored):
    def files(start):
        records = (
            {"id": n - start, "ask": f"w{n}", "choices": ["yes", "no"]} for n in range(start, start + 40)
        )
        return fingerprint(
            stored({f"inputs/{each['id']}.json": json.dumps(each) for each in records}), [], SALT
        )

    assert [overlap(files(start), files(0)).is_too_much for start in (20, 40)] == [True, False]
    ours, theirs = (json.dumps({"version": 1, "rows": [n, n + 1]}) for n in (0, 2))
    assert compare(stored, "a.json", ours, theirs).shared == 0


def test_vectors_that_are_keyed_by_their_ids_are_items(stored):
    def saved(start):
        return json.dumps(
            {f"{start}-{n}": [n + at / 64 for at in range(64)] for n in range(start, start + 40)}
        )

    assert compare(stored, "a.json", saved(0), saved(20)).shared == 20


@pytest.mark.parametrize(
    ("name", "top", "form"),
    [
        ("a.csv", 'id,text\n0,"1"x\n', "{id},w{n}"),
        ("a.csv", 'id,text\n0,"never closed\n', "{id},w{n}"),
        ("a.csv", 'id,text\n0,"never closed\n', '{id},"w{n}, and more"'),
        ("a.csv", 'id,code\n0,"1"x\n', '{id},"f{n}() {{{{\n\ta;\n\tb;\n}}}}"'),
        ("a.tsv", 'id\ttext\n0\t"Hi" he said\n', "{id}\tw{n}"),
        ("a.tsv", 'id\ttext\n0\t"Hi he said\n', "{id}\tw{n}"),
        ("a.tsv", "id\ttext\n", '{id}\t"w{n}" he said'),
        ("a.jsonl", '{"id": 0, "text": "cut sho\n', '{{"id": {id}, "text": "w{n}"}}'),
    ],
)
def test_a_damaged_row_hides_none_of_the_renumbered_copies_after_it(stored, name, top, form):
    header = "" if name == "a.jsonl" else top.splitlines(keepends=True)[0]
    ours = top + numbered(form, range(100), first_id=500)
    found = compare(stored, name, ours, header + numbered(form, range(200)))
    assert (found.is_too_much, found.shared) == (True, 100)


def test_two_stray_quotes_in_a_tsv_file_do_not_make_one_cell_of_the_rows_between(stored):
    rows = numbered("{id}\tw{n}", range(100)) + "100\t\n"
    ours = f'id\ttext\n900\t"Hi\n{rows}901\tBye"\n'
    assert compare(stored, "a.tsv", ours, "id\ttext\n" + rows).shared == 100


@pytest.mark.parametrize("form", ["w{n},pos", "w{n},{n}", "w{n}, well, yes\tpos"])
def test_the_first_row_of_a_table_with_no_header_does_not_order_its_columns(stored, form):
    ours, theirs = (form.replace("w", word, 1).format(n=0) + "\n" for word in ("apple", "zebra"))
    rows = numbered(form, range(1, 101))
    assert compare(stored, "a.csv", ours + rows, theirs + rows).shared == 100


@pytest.mark.parametrize(
    ("name", "top", "form"),
    [
        ("a.tsv", "text\n", "Well, this is number {n}"),
        ("a.csv", "text\n", "Well, this is number {n}"),
        ("a.csv", "An export\nkind,text\n", "plain,w{n}"),
        ("a.csv", "id,kind\n", "{id},plain,w{n}"),
    ],
)
def test_cells_past_the_first_lines_width_tell_rows_apart(stored, name, top, form):
    first, fresh, copied = (top + numbered(form, range(start, start + 100)) for start in (0, 100, 50))
    assert not compare(stored, name, fresh, first).is_too_much
    assert compare(stored, name, copied, first).is_too_much


@pytest.mark.parametrize("header", ["row,col", "col,row", "kind,index"])
def test_an_input_that_is_named_like_a_counter_is_kept(stored, header):
    def grid(start):
        return f"{header}\n" + "".join(
            f"{a},{b}\n" for a in range(start, start + 10) for b in range(start, start + 10)
        )

    assert compare(stored, "a.csv", grid(0), grid(10)).shared == 0
    assert compare(stored, "a.csv", grid(0), grid(5)).shared == 25


def as_table(header, separator=","):
    def save(rows):
        out = io.StringIO()
        csv.writer(out, delimiter=separator).writerows([*([header] if header else []), *rows])
        return out.getvalue()

    return save


def as_columns(names, shape=list):
    return lambda rows: json.dumps({name: shape(row[at] for row in rows) for at, name in enumerate(names)})


def review(rng):
    lines = ["well, yes, id, fine", "a; b; c", 'the "end"', "\tx | id | y", "1984", "plain"]
    return "\n".join([f"w{rng.random()}", *rng.choices(lines, k=rng.choice([0, 0, 3]))])


def small_numbers(count):
    return lambda rng: rng.choices(range(10), k=count)


# How a row is drawn, and how rows are saved.
FORMS = {
    "lines in cells.csv": (lambda rng: [review(rng), rng.randrange(5)], as_table(["text", "stars"])),
    "one column.csv": (lambda rng: [review(rng)], as_table(["text"])),
    "one column.tsv": (lambda rng: [review(rng)], as_table(["text"], "\t")),
    "no header.csv": (lambda rng: [review(rng), rng.choice(["pos", "neg"])], as_table(None)),
    "blanks.csv": (
        lambda rng: [f"w{rng.random()}", rng.choice(["", "", 40])],
        as_table(["name", "age"], ";"),
    ),
    "repeated index.csv": (lambda rng: [rng.randrange(2000), rng.random()], as_table(["index", "x"])),
    "many columns.json": (small_numbers(12), as_columns([f"f{n}" for n in range(12)])),
    "a test score.json": (small_numbers(8), as_columns([*"abcdefg", "test_score"])),
    "pandas columns.json": (small_numbers(8), as_columns("abcdefgh", lambda cells: dict(enumerate(cells)))),
    "pandas split.json": (
        small_numbers(12),
        lambda rows: json.dumps({"columns": [*"abcdefghijkl"], "index": [*range(len(rows))], "data": rows}),
    ),
    "by class.json": (
        review,
        lambda rows: json.dumps({"pos": rows[: len(rows) // 2], "neg": rows[len(rows) // 2 :]}),
    ),
    "a version.json": (small_numbers(8), lambda rows: '{"version": 1,' + as_columns("abcdefgh")(rows)[1:]),
    "nulls.json": (lambda rng: [review(rng), rng.choice([None, review(rng)])], as_columns("ab")),
    "metadata.json": (
        random.Random.random,
        lambda rows: json.dumps({**dict.fromkeys("abcdefghijkl", 1), "test": rows}),
    ),
    "tokens.json": (lambda rng: [rng.choices(range(99), k=5), [1] * 5], as_columns(["ids", "mask"])),
    "keyed grids.json": (
        lambda rng: [rng.choices(range(3), k=3) for _ in range(6)],
        lambda rows: json.dumps({"classes": ["a", "b"], **dict(enumerate(rows))}),
    ),
    "keyed.json": (
        lambda rng: rng.choice([rng.random(), rng.getrandbits(40)]),
        lambda rows: json.dumps({"version": 1, "rows": {"note": "none", **dict(enumerate(rows))}}),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_any_sample_of_a_sets_rows_is_seen_to_be_shared_and_fresh_rows_are_not(stored, name):
    (draw, save), rng = FORMS[name], random.Random(name)
    for _ in range(20):
        rows, fresh = ([draw(rng) for _ in range(count)] for count in (200, 50))
        copied = compare(stored, name, save(rng.sample(rows, 50)), save(rows))
        assert copied.is_too_much and copied.shared >= 40
        assert not compare(stored, name, save(fresh), save(rows)).is_too_much


def test_the_hashes_that_ledgers_keep_stay_the_same(stored):
    files = {
        "inputs/a.csv": CLEAN,
        "inputs/b.jsonl": '{"id": 1, "y": [2.5], "x": "é"}\n[1]\n',
        "inputs/c.txt": "one\ntwo\n",
        "inputs/d.npy": b"\0",
    }
    assert fingerprint(stored(files), [], SALT).total == 1802220112265115956


def as_json_lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


TESTED = [{"id": n, "text": f"w{n}", "lang": "en"} for n in range(50)]
LEARNED = [{"lang": "en", "label": "a", "text": f"w{n}"} for n in range(30, 200)]


@pytest.mark.parametrize(
    ("inputs", "shared"),
    [
        (
            {
                "test.csv": "text,lang\n" + numbered("w{n},en", range(50)),
                "train.csv": 'lang,label,text\nen,a,"1"x\n' + numbered("en,a,w{n}", range(30, 200)),
            },
            "train.csv",
        ),
        ({"test.jsonl": as_json_lines(TESTED), "train.jsonl": as_json_lines(LEARNED)}, "train.jsonl"),
        (
            {
                "test.csv": "text,lang\n" + numbered("w{n},en", range(50)),
                "train.jsonl": "{cut\n" + as_json_lines(LEARNED),
            },
            "train.jsonl",
        ),
        ({"all.json": json.dumps({"train": LEARNED, "test": TESTED})}, "all.json/train"),
    ],
    ids=["after a stray quote", "json lines", "another format", "an array"],
)
def test_training_rows_that_give_the_labels_away_are_found_in_any_form(stored, inputs, shared):
    sealed = stored(
        {f"inputs/{name}": text for name, text in inputs.items()} | {"labels/a.csv": "id,label\n"}
    )
    found = given_away(sealed, stored({"inputs/a.txt": "a"}), [shared], SALT)
    assert (str(found.leak), found.overlap.shared) == (f"inputs/{shared}", 20)


def test_the_files_that_share_items_are_named_and_another_salt_shows_nothing(stored):
    lines = CLEAN.splitlines(keepends=True)
    ours = stored(
        {
            "inputs/a.csv": "".join(lines[:4]),
            "inputs/b.txt": "new\n",
            "inputs/c.csv": lines[0] + "".join(lines[4:]),
        }
    )
    theirs = stored({"inputs/test.csv": CLEAN})
    found = overlap(fingerprint(ours, [], SALT), fingerprint(theirs, [], SALT))
    assert (found.is_too_much, found.shared, found.is_estimate) == (True, 30, False)
    assert places_holding(ours, [], SALT, found.hashes) == [Place("inputs/c.csv"), Place("inputs/a.csv")]
    assert not overlap(fingerprint(ours, [], b"other"), fingerprint(theirs, [], SALT)).hashes


@pytest.mark.parametrize(("shared", "is_too_much"), [(0, False), (9, False), (10, True)])
def test_ten_shared_items_are_the_fewest_that_show_between_sets_of_one_size(shared, is_too_much):
    found = overlap(of_values(range(1000)), of_values(range(1000 - shared, 2000 - shared)))
    assert (found.is_too_much, found.shared) == (is_too_much, shared)


def test_the_tail_for_any_chance_is_the_binomials():
    for wins, losses, chance in (3, 40, 0.01), (60, 40, 0.5005), (1, 0, 1.0):
        assert sign_test(wins, losses, chance) == pytest.approx(
            stats.binom.sf(wins - 1, wins + losses, chance)
        )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([1, 2], [2, 1]),
        ([1, 2] * 500, [2, 1] * 500),
        ([*range(50)] * 2, range(50)),
        (range(50), [*range(50)] * 3),
    ],
    ids=["tiny", "few values", "ours doubled", "theirs tripled"],
)
def test_the_very_same_items_are_too_much_however_few_or_often_repeated(ours, theirs):
    assert overlap(of_values(ours), of_values(theirs)).is_too_much


DRAWS = {
    "a grid": lambda rng: rng.randrange(10_000),
    "a small grid": lambda rng: rng.randrange(500),
    "zipf": lambda rng: int(rng.paretovariate(0.3)) % (1 << 63),
    "unique among blanks": lambda rng: rng.getrandbits(60) if rng.random() < 0.5 else 0,
}


@pytest.mark.parametrize("name", DRAWS)
def test_data_that_repeats_by_nature_passes_and_a_third_of_its_rows_copied_does_not(name):
    rng, alarms, caught = random.Random(name), 0, 0
    for _ in range(100):
        theirs, ours = ([DRAWS[name](rng) for _ in range(1000)] for _ in range(2))
        alarms += overlap(Fingerprint.of(ours), Fingerprint.of(theirs)).is_too_much
        caught += overlap(Fingerprint.of(theirs[:300] + ours[300:]), Fingerprint.of(theirs)).is_too_much
    assert alarms <= 1
    # Where nearly every value repeats anyway, a copied row is no news.
    assert caught >= 99 or name == "a small grid"


def test_a_fingerprint_is_bounded_and_two_large_sets_are_still_compared(monkeypatch):
    monkeypatch.setattr(module, "KEPT", 500)
    theirs, ours, fresh = (of_values(range(start, start + 20_000)) for start in (0, 14_000, 20_000))
    assert len(theirs.counts) <= 1000 and Fingerprint.read(theirs.model_dump_json()) == theirs
    found = overlap(ours, theirs)
    assert (found.is_too_much, found.is_estimate, found.shared) == (True, True, pytest.approx(6000, rel=0.2))
    assert not overlap(fresh, theirs).is_too_much
