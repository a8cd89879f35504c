"""Private: unpacks and caches wheels and shipped folders on a node. It imports no other part of the daemon."""
