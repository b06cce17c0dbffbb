"""python -m benchmarks.reading export | judge | score"""

from collections import Counter
from functools import partial
from pathlib import Path

import click

from benchmarks.reading import export as exporting
from benchmarks.reading.forms import Answer, Reading, Verdict, Wording, load, load_all, pretty
from benchmarks.reading.judging import write_for_judge
from benchmarks.reading.score import score_stop, summary
from benchmarks.reading.snipping import outside_meters
from ctxsnip import CtxsnipError

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_tell = partial(click.echo, err=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CtxsnipError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"show_default": True})
def main() -> None:
    """The blind reading. See docs/reading.md."""


@main.command()
@click.argument("corpus", type=_FOLDER)
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--cuts", default=32, type=click.IntRange(0), help="How many requests with a new cut to choose.")
@click.option("--nudges", default=0, type=click.IntRange(0), help="And how many with a new nudge.")
@click.option("--seed", default=0)
@click.option("--most-tokens", default=90_000, help="Pass over requests whose messages are larger.")
@click.option("--window", type=click.IntRange(1), help="Play with this window. A small one brings nudges sooner.")
@click.option("--like", type=_FOLDER, help="Choose nothing: take the stops and the window of this reading.")
@click.option("--wording", type=click.Path(path_type=Path), help="A JSON file of other descriptions or another nudge.")
def export(corpus, folder, cuts, nudges, seed, most_tokens, window, like, wording) -> None:
    """Write the readers' files into a new FOLDER, from the transcripts under CORPUS."""
    if folder.exists() and any(folder.iterdir()):
        raise CtxsnipError(f"{folder} is not empty.")
    worded = load(wording, Wording) if wording else Wording()
    if like:
        earlier = load(like / "reading.json", Reading)
        reading = Reading(str(corpus), earlier.window, earlier.stops)
    else:
        found = list(exporting.candidates(corpus, window, _tell))
        small = [stop for stop in found if stop.tokens <= most_tokens]
        for kind, number in Counter(stop.kind for stop in found).items():
            _tell(
                f"{number} requests have a new {kind}, and {sum(each.kind == kind for each in small)} are small enough."
            )
        reading = Reading(str(corpus), window, exporting.choose(small, cuts, nudges, seed))
    if not (stops := list(reading.stops.values())):
        raise CtxsnipError(f"{corpus} has no such request to read.")
    exporting.export(reading, folder, worded)
    click.echo(
        f"Wrote {len(stops)} stops from {len({stop.project for stop in stops})} projects to {folder / 'read'}. "
        f"In mid-turn: {sum(stop.mid_turn for stop in stops)}. Nudges: {sum(stop.kind == 'nudge' for stop in stops)}."
    )


@main.command()
@click.argument("folder", type=_FOLDER)
def judge(folder: Path) -> None:
    """Check the readers' answers, and write a judge's file for each."""
    reading = load(folder / "reading.json", Reading)
    answers = load_all(folder / "answers", reading, Answer)
    for part in ("judge", "verdicts"):
        (folder / part).mkdir(exist_ok=True)
    for name, answer in answers.items():
        write_for_judge(folder, reading, name, answer)
    click.echo(f"Wrote {len(answers)} of {len(reading.stops)} files to {folder / 'judge'}.")


@main.command()
@click.argument("folder", type=_FOLDER)
@click.option("--provider", type=_FOLDER, help="Price the snips with the provider.py in this folder.")
def score(folder: Path, provider: Path | None) -> None:
    """Print the figures, and write each stop's details to FOLDER/score.json."""
    reading, outside = load(folder / "reading.json", Reading), outside_meters(provider) if provider else None
    answers, verdicts = load_all(folder / "answers", reading, Answer), load_all(folder / "verdicts", reading, Verdict)
    rows = {name: score_stop(reading, name, answer, verdicts.get(name), outside) for name, answer in answers.items()}
    figures = summary(reading, rows)
    (folder / "score.json").write_text(pretty({"summary": figures, "stops": rows}), encoding="utf-8")
    click.echo(pretty(figures))


if __name__ == "__main__":
    main()
