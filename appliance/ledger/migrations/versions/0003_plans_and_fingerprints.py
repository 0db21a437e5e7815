"""Each climb's plan apart from its state, which every attempt rewrites; and the fingerprints of data sets."""

import json

from alembic import op
from sqlalchemy import Boolean, Column, LargeBinary, Text, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    plans = op.create_table(
        "plans",
        Column("id", Text, primary_key=True),
        Column("open_set", Text),
        Column("protocol", LargeBinary, nullable=False),
    )
    op.create_table(
        "fingerprints",
        Column("content", Text, primary_key=True),
        Column("shared", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("sealed", Boolean, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    connection = op.get_bind()
    for climb_id in connection.scalars(text("SELECT id FROM climbs")).all():
        row = connection.execute(text("SELECT protocol, state FROM climbs WHERE id = :id"), {"id": climb_id})
        protocol, state = map(bytes, row.one())
        open_set = (json.loads(protocol).get("dataset") or {}).get("digest")
        connection.execute(plans.insert(), {"id": climb_id, "open_set": open_set, "protocol": protocol})
        # Every planned run now has a pair's number.
        changed = {"id": climb_id, "state": state.replace(b'"pair":null', b'"pair":-1')}
        connection.execute(text("UPDATE climbs SET state = :state WHERE id = :id"), changed)
    with op.batch_alter_table("climbs") as climbs:
        climbs.drop_column("protocol")
