"""`--batch`: a script, and the flags that its `#SBATCH` lines stand for."""
