"""Private: connects to a job's nodes by daemon, ssh, srun, qrsh or fork. It may import `staging` and `request`."""
