"""Training runs under random faults, each compared with the undisturbed model."""
