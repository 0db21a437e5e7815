"""The ledger's tables as they are today. `migrations/` is how a database comes to have them."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0004"

metadata = MetaData()

# One row. Every write locks it first, which puts all writes, from all workers, in one order.
head = Table(
    "head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("audience", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("frontier", LargeBinary, nullable=False),
    Column("length", BigInteger, nullable=False),
)

# `start` is the entry's place in the published file, `hashes` what it adds to the tree, and `root` the tree's
# root with it. `claim` names the file or queue entry that it answers, so that none is answered twice.
entries = Table(
    "entries",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False, index=True),
    Column("body", LargeBinary, nullable=False),
    Column("start", BigInteger, nullable=False),
    Column("hashes", LargeBinary, nullable=False),
    Column("root", LargeBinary, nullable=False),
    Column("claim", Text, unique=True),
)

# `slot` is "" for a receipt itself, a number for a grant's job or a climb's attempt, or "close". A spend is
# `open` until it has its verdict; `result` holds that of an attempt whose turn to be decided has not come.
# `keeper` is the worker that may launch for it and settle it, and `launches` has each of its sandboxes before
# that is launched. An earlier version left both null.
spends = Table(
    "spends",
    metadata,
    Column("nonce", Text, primary_key=True),
    Column("slot", Text, primary_key=True),
    Column("job_id", Text, nullable=False, unique=True),
    Column("claim", Text, nullable=False),
    Column("admission", LargeBinary, nullable=False),
    Column("receipt", LargeBinary, nullable=False),
    Column("job", LargeBinary, nullable=False),
    Column("result", LargeBinary),
    Column("open", Boolean, nullable=False, index=True),
    Column("keeper", Text),
    Column("launches", LargeBinary),
)

climbs = Table(
    "climbs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("state", LargeBinary, nullable=False),
    Column("open", Boolean, nullable=False, index=True),
)

# Apart from the state, which every attempt rewrites. `open_set` is the published digest of its open data set.
plans = Table(
    "plans",
    metadata,
    Column("id", Text, primary_key=True),
    Column("open_set", Text),
    Column("protocol", LargeBinary, nullable=False),
)

methods = Table(
    "methods",
    metadata,
    Column("climb_id", Text, primary_key=True),
    Column("method", Text, primary_key=True),
    Column("job_id", Text, nullable=False),
)

# Each use of a sealed set, by its unsalted digest: storing it again under another name does not reset it.
# A closing whose scorer makes the items is counted here too, as "scorer:" and the digest of its files.
looks = Table(
    "looks",
    metadata,
    Column("content", Text, primary_key=True),
    Column("climb_id", Text, primary_key=True),
)

# The items of each set that an admitted plan names, less its `shared` paths. A sealed one counts once spent.
fingerprints = Table(
    "fingerprints",
    metadata,
    Column("content", Text, primary_key=True),
    Column("shared", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("sealed", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# How many refusals the log has taken about each nonce, and from unsigned notices. Anyone can cause those.
allowances = Table(
    "allowances",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("used", BigInteger, nullable=False),
)

claims = Table(
    "claims",
    metadata,
    Column("claim", Text, primary_key=True),
    Column("worker", Text, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("beat", Text, nullable=False),
    Column("images", Text, nullable=False),
)
