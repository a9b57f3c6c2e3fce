"""Names the regression tests that did not really run: they quit early, or met errors of their own."""

import argparse
from collections import Counter
from pathlib import Path

HEADING, FOOTER = "crashfarm: start of ", "crashfarm: end of file"


def errors(text: str) -> Counter[str]:
    """Each error's message, with how often it comes."""
    return Counter(it.partition("ERROR:  ")[2][:30] for it in text.splitlines() if "ERROR:  " in it)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    (log,) = arguments.results.glob("details/*.log")
    ran = tests = 0
    for part in log.read_text(errors="replace").split(HEADING)[1:]:
        file, _, output = part.partition("\n")
        expected = arguments.source / "src/test/regress/expected" / Path(file).with_suffix(".out")
        if not expected.exists():
            continue
        met, due = errors(output), errors(expected.read_text(errors="replace"))
        tests += 1
        if FOOTER not in output:
            print(f"{file} quit before its end")
        elif met.total() > due.total():
            print(f"{file} met {met.total()} errors, not {due.total()}: {next(iter(met - due))}...")
        else:
            ran += 1
    print(f"{ran} of {tests} tests ran as they should; psql's output is in {log}")


if __name__ == "__main__":
    main()
