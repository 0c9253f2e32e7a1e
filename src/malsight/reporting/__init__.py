"""Templates, tables, charts and exports. They take plain data."""
