"""The 1,872 features of EMBER2024 that only a PE has: their definitions, values and evidence."""
