"""Ranks a repository's files by the probability that a task changes them."""
