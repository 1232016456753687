"""What every other part may use: storage, errors, stored formats and messages."""
