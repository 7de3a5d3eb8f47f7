"""Facts, their links, history and search indexes, and notes about sessions."""

from alembic import op
from sqlalchemy import JSON, Column, Float, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "facts",
        Column("id", Integer, primary_key=True),
        Column("text", Text, nullable=False),
        Column("type", Text, nullable=False, index=True),
        Column("status", Text, nullable=False),
        Column("confidence", Float, nullable=False),
        Column("session", Text, index=True),
        Column("learned_at", Text),
        Column("created", Float, nullable=False),
        Column("tags", JSON, nullable=False),
        Column("evidence", JSON, nullable=False),
        Column("helpful", Integer, nullable=False),
        Column("misleading", Integer, nullable=False),
        Column("repeats", Integer, nullable=False),
        Column("terms", Text, nullable=False),
        Column("subject", Text, nullable=False, index=True),
        Column("digest", Text, nullable=False, index=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "fact_links",
        Column("source", Integer, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("target", Integer, primary_key=True, index=True),
    )
    op.create_table(
        "fact_history",
        Column("id", Integer, primary_key=True),
        Column("fact", Integer, nullable=False, index=True),
        Column("time", Float, nullable=False),
        Column("status", Text, nullable=False),
        Column("event", Text, nullable=False),
    )
    op.create_table(
        "fact_terms",
        Column("term", Text, primary_key=True),
        Column("facts", Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "fact_vectors",
        Column("id", Integer, primary_key=True),
        Column("fact", Integer, nullable=False, index=True, unique=True),
        Column("vector", LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "notes",
        Column("id", Integer, primary_key=True),
        Column("kind", Text, nullable=False, index=True),
        Column("title", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("tags", JSON, nullable=False),
        Column("branch", Text),
        Column("session", Text),
        Column("parent", Integer, index=True),
        Column("created", Float, nullable=False),
        Column("expires", Float),
        sqlite_autoincrement=True,
    )
    op.execute("CREATE INDEX ix_fact_vectors_missing ON fact_vectors (fact) WHERE vector IS NULL")
    op.execute(
        "CREATE VIRTUAL TABLE fact_words USING fts5(terms, content=facts, content_rowid=id, tokenize=ascii)"
    )
    op.execute("CREATE VIRTUAL TABLE note_words USING fts5(terms, tokenize=ascii)")
