"""A count of the refusals that the log has taken, for each permit."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "allowances", Column("subject", Text, primary_key=True), Column("used", BigInteger, nullable=False)
    )
