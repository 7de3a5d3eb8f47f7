"""Team worktrees, in which the user's own agents work. Their changes pass the same gate as a run's."""
