"""Sources of rows. Each kind is one module that follows the protocol in `base`."""
