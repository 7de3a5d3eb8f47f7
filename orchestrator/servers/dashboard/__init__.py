"""`loomwork dashboard`: a local web page for reviewing goals, and for memory, the wiki, code and skills."""
