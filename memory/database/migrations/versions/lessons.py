"""The lessons that runs record, and the outcome of each task that a fact or lesson was briefed to."""

from alembic import op
from sqlalchemy import JSON, Column, Float, Integer, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "lessons",
        Column("id", Integer, primary_key=True),
        Column("key", Text, nullable=False, index=True, unique=True),
        Column("kind", Text, nullable=False),
        Column("updated", Float, nullable=False),
        Column("fields", JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "briefed_items",
        Column("id", Integer, primary_key=True),
        Column("item", Text, nullable=False, index=True),
        Column("goal", Text, nullable=False),
        Column("task", Text, nullable=False, index=True),
        Column("outcome", Text, nullable=False),
    )
