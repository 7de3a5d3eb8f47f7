"""The Alembic environment. It uses the connection and transaction passed to `run_migrations`."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
