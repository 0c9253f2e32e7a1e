"""Containers: the formats that hold other files, and the search for files inside any other."""
