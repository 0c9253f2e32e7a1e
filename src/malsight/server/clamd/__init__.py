"""ClamAV's daemon protocol, as its manual page clamd(8) specifies it."""
