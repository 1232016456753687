"""The DAG, the places it runs, and example configs."""
