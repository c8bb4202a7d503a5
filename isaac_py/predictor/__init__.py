"""Which kernel is fastest on a problem, answered without running any."""
