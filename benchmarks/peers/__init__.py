"""The scripts that longact replaces, each run as a process of its own."""
