"""Citations and the file trees they refer to."""
