"""Training runs under a hail of faults, each compared with the undisturbed model."""
