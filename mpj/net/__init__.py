"""Private: framed message streams between a launcher and its nodes."""
