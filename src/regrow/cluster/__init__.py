"""The workers' actors, placement groups, nodes and shared objects."""
