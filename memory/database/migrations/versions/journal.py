"""The run journal."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Float, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("id", Integer, primary_key=True),
        Column("goal", Text, nullable=False, index=True),
        Column("path", Text, nullable=False),
        Column("branch", Text, nullable=False),
        Column("command", Text, nullable=False),
        Column("settings", JSON, nullable=False),
        Column("started", Float, nullable=False),
        Column("ended", Float),
        Column("met", Boolean, nullable=False),
        Column("reason", Text),
        Column("cost_usd", Float, nullable=False),
        Column("tokens", Integer, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("goal", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("run", Integer, nullable=False),
        Column("position", Integer, nullable=False),
        Column("title", Text, nullable=False),
        Column("after", JSON, nullable=False),
        Column("state", Text, nullable=False),
        Column("commit", Text),
        Column("reason", Text),
        Column("proofs", JSON, nullable=False),
        Column("allow", JSON, nullable=False),
    )
    op.create_table(
        "attempts",
        Column("id", Integer, primary_key=True),
        Column("goal", Text, nullable=False),
        Column("task", Text, nullable=False, index=True),
        Column("number", Integer, nullable=False),
        Column("run", Integer, nullable=False),
        Column("agent", Text, nullable=False),
        Column("ref", Text, nullable=False),
        Column("folder", Text, nullable=False),
        Column("conflicted", JSON, nullable=False),
        Column("started", Float, nullable=False),
        Column("ended", Float),
        Column("ending", Text),
        Column("verdict", Text),
        Column("reason", Text),
        Column("evidence", Text),
    )
    op.create_table(
        "events",
        Column("id", Integer, primary_key=True),
        Column("run", Integer, nullable=False, index=True),
        Column("time", Float, nullable=False),
        Column("kind", Text, nullable=False),
        Column("fields", JSON, nullable=False),
    )
