"""The command line: parse, call an operation and print. Each command imports only what it uses."""
