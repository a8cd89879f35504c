"""Private: reads the files and URLs that a user names, and packs code. Of the launcher it may import `request`."""
