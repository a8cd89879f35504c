"""From the flags that ship and install code to the payloads and requirements of a JobSpec."""
