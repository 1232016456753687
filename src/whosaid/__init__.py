"""Learn image classifiers from each grader's own grades."""
