"""Private: message framing, streams, TLS and local sockets. It may import mpj.core, rank and host."""
