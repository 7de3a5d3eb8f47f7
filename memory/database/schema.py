"""The current database schema. Every change also needs a migration."""

from sqlalchemy import JSON, Boolean, Column, Float, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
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

tasks = Table(
    "tasks",
    metadata,
    Column("goal", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("run", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("title", Text, nullable=False),
    Column("after", JSON, nullable=False),  # ids of the task's dependencies
    Column("state", Text, nullable=False),
    Column("commit", Text),
    Column("reason", Text),
    Column("proofs", JSON, nullable=False),
    Column("allow", JSON, nullable=False),
    Column("proof_level", Text),
    Column("proof_tests", JSON, nullable=False, server_default="[]"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("goal", Text, nullable=False),
    Column("task", Text, nullable=False, index=True),
    Column("number", Integer, nullable=False),
    Column("run", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("ref", Text, nullable=False),
    Column("folder", Text, nullable=False),  # the attempt's log directory
    Column("conflicted", JSON, nullable=False),  # paths with merge conflicts
    Column("started", Float, nullable=False),
    Column("ended", Float),
    Column("ending", Text),  # how the agent process terminated
    Column("verdict", Text),
    Column("reason", Text),
    Column("evidence", Text),
    Column("explanation", Text),  # the agent's last message
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Integer, nullable=False, index=True),
    Column("time", Float, nullable=False),
    Column("kind", Text, nullable=False),
    Column("fields", JSON, nullable=False),
)

facts = Table(
    "facts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("text", Text, nullable=False),
    Column("type", Text, nullable=False, index=True),
    Column("status", Text, nullable=False),
    Column("confidence", Float, nullable=False),
    Column("session", Text, index=True),  # null after promotion
    Column("learned_at", Text),  # commit hash
    Column("created", Float, nullable=False),
    Column("tags", JSON, nullable=False),
    Column("evidence", JSON, nullable=False),
    Column("helpful", Integer, nullable=False),  # feedback count
    Column("misleading", Integer, nullable=False),  # feedback count
    Column("repeats", Integer, nullable=False),  # number of times that the fact was saved again
    Column("terms", Text, nullable=False),
    Column("subject", Text, nullable=False, index=True),
    Column("digest", Text, nullable=False, index=True),
    sqlite_autoincrement=True,  # the id of a deleted fact must never be reused
)

fact_links = Table(
    "fact_links",
    metadata,
    Column("source", Integer, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("target", Integer, primary_key=True, index=True),
)

fact_history = Table(
    "fact_history",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("fact", Integer, nullable=False, index=True),
    Column("time", Float, nullable=False),
    Column("status", Text, nullable=False),
    Column("event", Text, nullable=False),
)

fact_terms = Table(
    "fact_terms",
    metadata,
    Column("term", Text, primary_key=True),
    Column("facts", Integer, nullable=False),  # number of facts that contain the term
    sqlite_with_rowid=False,
)

fact_vectors = Table(
    "fact_vectors",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("fact", Integer, nullable=False, index=True, unique=True),
    Column("vector", LargeBinary),  # null until the embedding model is available
    sqlite_autoincrement=True,  # `VectorIndex` loads only the rows after the last id it read
)

notes = Table(
    "notes",
    metadata,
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

lessons = Table(
    "lessons",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, index=True, unique=True),  # equal for duplicates
    Column("kind", Text, nullable=False),
    Column("updated", Float, nullable=False),
    Column("fields", JSON, nullable=False),
    sqlite_autoincrement=True,  # `briefed_items` may still have the id of a deleted lesson
)

briefed_items = Table(
    "briefed_items",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("item", Text, nullable=False, index=True),  # the id of a fact or lesson, with its prefix
    Column("goal", Text, nullable=False),
    Column("task", Text, nullable=False, index=True),
    Column("outcome", Text, nullable=False),
)

EXTRA_DDL_STATEMENTS = (
    "CREATE INDEX ix_fact_vectors_missing ON fact_vectors (fact) WHERE vector IS NULL",
    "CREATE VIRTUAL TABLE fact_words USING fts5(terms, content=facts, content_rowid=id, tokenize=ascii)",
    "CREATE VIRTUAL TABLE note_words USING fts5(terms, tokenize=ascii)",
)
