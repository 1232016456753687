"""Who grades well, and which images need another grade."""
