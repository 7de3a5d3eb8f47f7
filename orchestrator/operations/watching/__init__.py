"""`loomwork watch`: turns labelled issues into pull requests, and their feedback into revisions."""
