"""A run: its config, its two phases, and the loop that both use."""
