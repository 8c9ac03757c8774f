"""Measure each speed and quality target beside its peer: `make bench DATA=/path/to/VOC2007 ARGS='describe svr'`.

Arguments are benchmark names (default: all), `out=DIR`, and the overrides of `o2p run` that say where data lies.
"""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import bench
from bench.common import format_hardware_note

from o2p.errors import O2PError
from o2p.io.output_directory import check_output_directory, encode_text, stage_outputs

# Each has a function `run_benchmark(overrides)` that returns its table.
BENCHMARKS = [module.name for module in pkgutil.iter_modules(bench.__path__) if module.name != "common"]


def main(arguments: list[str]) -> None:
    names = [argument for argument in arguments if "=" not in argument] or BENCHMARKS
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith("out=")]
    directories = [argument.removeprefix("out=") for argument in arguments if argument.startswith("out=")]
    output_directory = Path(directories[-1] if directories else "results/benchmarks")
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"{', '.join(unknown)}: choose from {', '.join(BENCHMARKS)}")
    check_output_directory(
        output_directory, ["README.md", *(f"{name}.{kind}" for name in names for kind in ("csv", "md"))]
    )
    for name in names:
        try:
            table = import_module(f"bench.{name}").run_benchmark(overrides)
        except O2PError as error:
            print(f"{name}: skipped: {error}", file=sys.stderr)
            continue
        table.notes.append(format_hardware_note())
        _write_files(output_directory, {f"{name}.csv": table.to_csv(), f"{name}.md": table.to_markdown()})
        print(table.to_markdown(), flush=True)
    pages = [path.read_text() for name in BENCHMARKS if (path := output_directory / f"{name}.md").exists()]
    _write_files(output_directory, {"README.md": "\n".join(["# Benchmarks\n\nWritten by `make bench`.\n", *pages])})


def _write_files(directory: Path, texts: dict[str, str]) -> None:
    with stage_outputs(directory, keep_others=True) as staging:
        for name, text in texts.items():
            (staging / name).write_bytes(encode_text(text))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except O2PError as error:
        sys.exit(str(error))
