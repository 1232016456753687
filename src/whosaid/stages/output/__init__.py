"""The output folder of local runs: what it shows, what it holds, and what can go."""
