"""WebDataset shards: writing them, describing them, and reading them at random."""
