"""The goal model, and the code that parses goal files and updates their checkboxes."""
