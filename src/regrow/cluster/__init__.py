"""All that talks to Ray's actors, placement groups and nodes."""
