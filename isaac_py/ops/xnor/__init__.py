"""Products and convolutions of signs, stored one bit each."""
