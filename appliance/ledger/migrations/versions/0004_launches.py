"""Which worker keeps each open spend, and the sandboxes that it has launched."""

from alembic import op
from sqlalchemy import Column, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("spends", Column("keeper", Text))
    op.add_column("spends", Column("launches", LargeBinary))
