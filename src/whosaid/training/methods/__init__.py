"""One file a method; `table` lists them."""
