"""Other launchers' flags, variables and parameters, translated into mpjrun's flags."""
