"""Plans whose tasks are records with a status, not checkboxes."""
