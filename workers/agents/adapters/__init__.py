"""One adapter per agent program: its command line, configuration and event parser."""
