"""Private: --fetch and `mpjctl fetch`, which bring back the files that ranks wrote in a shipped folder."""
