"""Alembic migrations. Append only: never edit one that has been released."""

HEAD_REVISION = "0004"
