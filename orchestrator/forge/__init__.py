"""Clients for GitHub, Gitea and Forgejo. Only the commands that contact a forge import this package."""
