"""A worker's side of the runtime: the actor, its shards, and each generation's threads."""
