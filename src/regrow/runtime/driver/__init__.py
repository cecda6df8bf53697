"""The driver's side of the runtime: it does the scheduler's I/O."""
