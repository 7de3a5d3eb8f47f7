"""Plan formats. Each dialect converts a file's checkboxes to task nodes and orders them."""
