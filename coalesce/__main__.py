"""`python -m coalesce`."""

from coalesce.cli.__init__ import main

if __name__ == "__main__":
    main(prog_name="coalesce")
