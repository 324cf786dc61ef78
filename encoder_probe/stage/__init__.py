"""The interface between an experiment and what runs it. docs/architecture.md shows how to add one."""
