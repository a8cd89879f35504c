"""The forking server that daemons, the scheduler, `mpj.run` and `mpjrun --warm` share, and its thin client."""
