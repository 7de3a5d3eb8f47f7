"""The Agent Skills file format: parsing, validation and file locations."""
