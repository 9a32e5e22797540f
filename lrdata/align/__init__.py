"""Where a face's landmarks belong in a crop, and the transform that puts them there."""
