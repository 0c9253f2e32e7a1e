"""Each paper's protocol and claims, and the runs that test them."""
