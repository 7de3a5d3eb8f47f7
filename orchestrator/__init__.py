"""Goal files, the supervisor, the merge train, the journal and the interfaces."""
