"""Runs Gitea and plangate on loopback, for the demo and the benchmarks."""
