"""Installs pinned tools on a machine that has only Python."""
