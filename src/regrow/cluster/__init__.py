"""What regrow asks of Ray: the connection, nodes, placement groups and shared objects."""
