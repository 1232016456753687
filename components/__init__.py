"""One KFP component a stage. KFP ships each function's source alone, so its imports sit in its body."""
