"""The allocator for Hadoop's YARN: `allocator` decides, `sizing` is its arithmetic, and `master` talks to YARN."""
