import json
from base64 import b64decode
from hashlib import sha256

import pytest

from appliance.core.codes import ApplianceError
from appliance.home.layout import Home
from appliance.ledger import keys, merkle, merkle_proofs, notes, proofs
from tests.support.vectors import VECTORS, needs_vectors


def vectors(name):
    return json.loads((VECTORS / "rfc6962" / f"{name}.json").read_text())


def grow(leaves):
    """The stored hashes, and the root at each size."""
    frontier, stored, roots = [], [], [merkle.root([])]
    for size, leaf in enumerate(leaves):
        frontier, added = merkle.append(frontier, size, merkle.leaf_hash(leaf))
        stored += added
        assert len(stored) == merkle.stored_count(size + 1)
        assert merkle_proofs.stored_frontier(stored.__getitem__, size + 1) == frontier
        roots.append(merkle.root(frontier))
    return stored, roots


def root_by_definition(leaves):
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    split = max(2**power for power in range(10) if 2**power < len(leaves))
    return sha256(b"\1" + root_by_definition(leaves[:split]) + root_by_definition(leaves[split:])).digest()


def is_refused(check, *arguments):
    try:
        check(*arguments)
    except ValueError:
        return True
    return False


def proof_of(case):
    return [b64decode(item) for item in case["proof"] or []]


@needs_vectors
def test_roots_and_proofs_are_those_of_the_public_vectors():
    tree = vectors("tree")
    stored, roots = grow(map(bytes.fromhex, tree["leaves_hex"]))
    assert [root.hex() for root in roots] == tree["roots_hex_by_size"]
    for name, prove, sizes in [
        ("inclusion", merkle_proofs.inclusion_proof, ("leafIdx", "treeSize")),
        ("consistency", merkle_proofs.consistency_proof, ("size1", "size2")),
    ]:
        cases = [case for case in vectors(name) if case["desc"] == "happy path"]
        assert len(cases) == 5
        for case in cases:
            assert prove(stored.__getitem__, *(case[key] for key in sizes)) == proof_of(case)


@needs_vectors
def test_every_public_inclusion_case_is_judged_as_expected():
    for case in vectors("inclusion"):
        leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
        arguments = leaf, case["leafIdx"], case["treeSize"], proof_of(case), root
        assert is_refused(merkle_proofs.verify_inclusion, *arguments) == case["wantErr"], case["file"]


@needs_vectors
def test_every_public_consistency_case_is_judged_as_expected():
    for case in vectors("consistency"):
        arguments = case["size1"], b64decode(case["root1"]), case["size2"], b64decode(case["root2"])
        refused = is_refused(merkle_proofs.verify_consistency, *arguments, proof_of(case))
        assert refused == case["wantErr"], case["file"]


def test_every_proof_in_small_trees_verifies_and_fits_nothing_else():
    leaves = [b"%d" % number for number in range(40)]
    stored, roots = grow(leaves)
    for size in range(1, 41):
        assert roots[size] == root_by_definition(leaves[:size])
        for index in range(size):
            proof = merkle_proofs.inclusion_proof(stored.__getitem__, index, size)
            merkle_proofs.verify_inclusion(merkle.leaf_hash(leaves[index]), index, size, proof, roots[size])
            assert is_refused(
                merkle_proofs.verify_inclusion, merkle.leaf_hash(b"x"), index, size, proof, roots[size]
            )
            proof = merkle_proofs.consistency_proof(stored.__getitem__, index + 1, size)
            merkle_proofs.verify_consistency(index + 1, roots[index + 1], size, roots[size], proof)
            assert is_refused(
                merkle_proofs.verify_consistency, index + 1, roots[index], size, roots[size], proof
            )


@pytest.mark.parametrize("prove", [merkle_proofs.inclusion_proof, merkle_proofs.consistency_proof])
@pytest.mark.parametrize("index", [1, 333_333, 2**20 - 2])
def test_a_proof_in_a_million_entries_reads_at_most_forty_hashes(prove, index):
    positions = []
    prove(lambda position: positions.append(position) or bytes(32), index, 2**20 - 1)
    assert 0 < len(positions) <= 40
    assert max(positions) < merkle.stored_count(2**20 - 1)


def test_a_frontier_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        merkle.append([bytes(32)], 3, bytes(32))


def test_a_home_proves_only_what_it_has_published(tmp_path):
    home = Home(tmp_path)
    with pytest.raises(ApplianceError, match="has not been published"):
        proofs.inclusion_proof(home, 0, 1)
    stored, roots = grow([b"a", b"b", b"c"])
    home.log.mkdir(parents=True)
    home.hashes.write_bytes(b"".join(stored))
    merkle_proofs.verify_inclusion(merkle.leaf_hash(b"b"), 1, 3, proofs.inclusion_proof(home, 1, 3), roots[3])
    merkle_proofs.verify_consistency(1, roots[1], 3, roots[3], proofs.consistency_proof(home, 1, 3))
    with pytest.raises(ApplianceError, match="fewer than 4"):
        proofs.inclusion_proof(home, 0, 4)
    with pytest.raises(ApplianceError, match="no entry 3"):
        proofs.inclusion_proof(home, 3, 3)


@needs_vectors
def test_the_public_signed_note_opens_and_is_no_checkpoint():
    note = (VECTORS / "signed-note/example.note").read_bytes()
    key = (VECTORS / "signed-note/example.vkey").read_text().strip()
    assert notes.open_note(note, key) == "This is an example message.\n"
    with pytest.raises(ValueError, match="not a checkpoint"):
        notes.open_checkpoint(note, key)


def test_a_checkpoint_opens_only_unchanged_and_with_its_own_key():
    key, other = keys.load(keys.generate()), keys.load(keys.generate())
    verifier, root = keys.verifier_key(key), merkle.leaf_hash(b"")
    note = notes.sign_checkpoint(key, 12, root)
    assert notes.open_checkpoint(note, verifier) == (verifier.split("+")[0], 12, root)
    with pytest.raises(ValueError, match="another appliance"):
        notes.open_checkpoint(note, keys.verifier_key(other))
    for place in range(len(note)):
        changed = note[:place] + bytes([note[place] ^ 1]) + note[place + 1 :]
        assert is_refused(notes.open_checkpoint, changed, verifier), place


def test_a_witness_may_add_its_signature_to_a_checkpoint():
    key = keys.load(keys.generate())
    note = notes.sign_checkpoint(key, 0, merkle.root([])) + "— witness AAAAAAAAAAAA\n".encode()
    assert notes.open_checkpoint(note, keys.verifier_key(key)).size == 0


@pytest.mark.parametrize("pem", [b"", b"junk", keys.generate()[:-40]])
def test_a_damaged_private_key_is_refused(pem):
    with pytest.raises(ValueError, match="Ed25519 private key"):
        keys.load(pem)
