"""The `actspan` command. Each subcommand parses its arguments and calls the function of the same name."""

import sys

import typer

import actspan
from actspan.cli import (
    demo,
    evaluate,
    extract,
    import_model,
    inspect,
    pack,
    predict,
    promote,
    report,
    serve,
    train,
    tune,
)

app = typer.Typer(
    help="Find when each action starts and ends in long video, and what it is. Any location may be a URL.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    extract.extract,
    pack.pack,
    inspect.inspect,
    train.train,
    predict.predict,
    evaluate.evaluate,
    report.report,
    tune.tune,
    promote.promote,
    serve.serve,
    import_model.import_model,
):
    app.command()(command)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # DeepSpeed's launcher adds this flag, and sets LOCAL_RANK too.
        app([word for word in sys.argv[1:] if not word.startswith("--local_rank=")], prog_name="actspan")
    except actspan.ActspanError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
