"""Each task's proof level and proving tests, and each attempt's closing explanation."""

from alembic import op
from sqlalchemy import JSON, Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("tasks", Column("proof_level", Text))
    op.add_column("tasks", Column("proof_tests", JSON, nullable=False, server_default="[]"))
    op.add_column("attempts", Column("explanation", Text))
    op.execute(
        """
        UPDATE tasks SET proof_level = CASE
            WHEN proofs LIKE '%"red to green: %' OR proofs LIKE '%verify turned green"%' THEN 'tested'
            WHEN proofs LIKE '%"a review approved it"%' THEN 'reviewed'
            ELSE 'unproved'
        END
        WHERE state IN ('done', 'landed') AND "commit" IS NOT NULL
        """
    )
