"""Bringing events in from other tools' annotation files, and writing events for those tools."""
