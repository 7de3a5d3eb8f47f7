"""Persistent project knowledge: facts, the wiki, the code graph and skills."""
