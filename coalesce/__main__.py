"""`python -m coalesce`."""

from coalesce.cli import main

if __name__ == "__main__":
    main(prog_name="coalesce")
