"""Private: looking inside running ranks, for `mpjctl`, a time limit and --profile."""
