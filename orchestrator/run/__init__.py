"""The life cycle of one run: validate the request, restore state, supervise and report."""
