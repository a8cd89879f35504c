"""The rank's side of `mpj.run`, `mpj.World` and `%%mpj`, and the format that it shares with their caller."""
