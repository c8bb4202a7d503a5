"""Layer norm and RMS norm, forward and backward."""
