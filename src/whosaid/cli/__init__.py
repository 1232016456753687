"""The `whosaid` command: one module a subcommand."""
