# `pre-commit install` turns these on. They run the ruff that `make lint` has put in .venv, so the two always agree.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        files: \.py$
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        files: \.py$
