"""Reading, checking and storing grades, references and picture lists."""
