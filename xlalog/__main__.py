"""The entry point of `xlalog` and of `python -m xlalog`."""

import gc


def main() -> None:
    """Run the command line."""
    # Imports, and then graphs, make many objects and no garbage. Sparing the collector from
    # walking them, as they are made and again at exit, is a tenth of a short run.
    gc.set_threshold(3_000_000, 50, 100)
    from xlalog.cli.app import run

    try:
        run()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
