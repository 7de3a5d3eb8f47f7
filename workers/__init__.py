"""Git, child processes, the worktree pool and coding agents."""
