"""The `longact` command, which is also `python -m longact`."""

from longact._shadowing import prefer_own_packages


def main() -> None:
    prefer_own_packages()
    from pipeline.cli import main

    main(prog_name="longact")


if __name__ == "__main__":
    main()
