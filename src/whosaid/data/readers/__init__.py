"""From files as people and labelling tools save them to one long table of text."""
