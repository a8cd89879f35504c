"""Private: from mpjrun's flags to a Request. The command, `mpj.run` and DRMAA all come this way."""
