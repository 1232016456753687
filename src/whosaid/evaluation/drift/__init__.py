"""Whether new items differ from those that a model was trained and tested on."""
