"""The runtime that keeps a program's ranks running through faults, split by process."""
