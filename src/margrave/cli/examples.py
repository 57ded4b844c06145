"""`margrave examples`"""

from pathlib import Path

import click


@click.command(short_help="Write small data sets to try the manual's examples on.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def examples(folder: Path) -> None:
    """Fill a new or empty FOLDER with the made-up data that the manual's examples name.

    \b
    Example:
      margrave examples playground
      cd playground
      margrave train news.train -o news.model --test news.test
    """
    from margrave.cli.example_data import example_files
    from margrave.files import atomic_output

    if folder.exists() and any(folder.iterdir()):
        raise click.UsageError(f"{click.format_filename(folder)} is not empty; name a new folder")
    for name, content in (files := example_files()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(folder / name) as stream:
            stream.write(content)
    click.echo(f"Wrote {len(files)} files to {click.format_filename(folder)}")
