"""Finds suspect changes in syntax trees: hollow changes, and product code that is written to the tests."""
