"""The `ppl-models` command: a thin shell over the library, for long runs on a server."""

import argparse
import io
import secrets
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ppl_models as ppl
from ppl_models.data.formulas import is_formula
from ppl_models.fitting.base import refuse_disclosures

_LIKELIHOODS = {
    "poisson": ppl.Poisson,
    "negative-binomial": ppl.NegativeBinomial,
    "bernoulli": ppl.Bernoulli,
    "binomial": ppl.Binomial,
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a redirected one may lack the data's letters
    args = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
        try:
            args.run(args)
        except KeyboardInterrupt:
            print("ppl-models: interrupted", file=sys.stderr)
            return 130
        except (ValueError, LookupError, OSError, ImportError, ArithmeticError) as error:
            print(f"ppl-models: {error}", file=sys.stderr)
            return 1
    return 0


def _demo(args: argparse.Namespace) -> None:
    from ppl_models.cli import demo  # imports matplotlib

    demo.run(args.out, args.seed, args.quick)


def _zie(args: argparse.Namespace) -> None:
    terms = [ppl.Effects(_columns(args.effects), missing=args.missing)] if args.effects else []
    model = ppl.ZIE(args.dim, _likelihood(args), _exposure(args), terms=terms, margins_first=args.margins_first)
    out = _output(args)
    layout = {name: getattr(args, name) for name in ("baskets", "transpose", "negative", "keep_totals", "unit")}
    layout |= {"items": args.items, "unknown": args.unknown}
    options = layout | _file_options(args)
    data = ppl.read_interactions(args.path, args.row, args.item, args.value, args.covariates, **options)
    method = {"map": ppl.MAP, "svi": ppl.SVI}[args.method](progress=args.progress)
    _fit(model, data, method, args, out)


def _likelihood(args: argparse.Namespace) -> Any:
    """None leaves the choice to the library."""
    if (args.trials is None) == (args.likelihood == "binomial"):
        raise ValueError("`--likelihood binomial` and `--trials` go together.")
    if args.likelihood is None:
        return None
    if args.likelihood == "binomial":
        return ppl.Binomial(args.trials)
    if args.effects and args.likelihood in ("poisson", "negative-binomial"):
        return _LIKELIHOODS[args.likelihood](link="log")  # the library's own choice beside `Effects`
    return _LIKELIHOODS[args.likelihood]()


def _exposure(args: argparse.Namespace) -> Any:
    if args.exposure == "occupancy":
        return ppl.Occupancy(_columns(args.use), missing=args.missing, season=args.season)
    if args.season:
        raise ValueError("`--season` is for `--exposure occupancy`. Add that, or leave it out.")
    if args.exposure == "covariates":
        return ppl.Covariates(_columns(args.use), missing=args.missing)
    if args.use:
        raise ValueError(f"`--exposure {args.exposure}` takes no covariates. Leave `--use` out, or see `--effects`.")
    return ppl.PerItem() if args.exposure == "per-item" else ppl.Always()


def _columns(words: list[str] | None) -> list[str] | str | None:
    """A formula that was not quoted reaches us as several words."""
    return " ".join(words) if words and is_formula(words[0]) else words


def _mmsg(args: argparse.Namespace) -> None:
    model = ppl.MMSG(args.topics, args.dim, args.window, keywords=_keywords(args.keywords))
    out = _output(args)
    method = ppl.Gibbs(args.warmup, args.draws, args.chains, progress=args.progress)
    names = "text", "id", "unit", "stop_words", "extra_stop_words", "phrases", "paragraphs"
    options = {name: getattr(args, name) for name in names}
    corpus = ppl.read_corpus(args.path, args.min_count, **options, **_file_options(args))
    _fit(model, corpus, method, args, out)


def _keywords(entries: list[str]) -> dict[str, list[str]]:
    keywords: dict[str, list[str]] = {}
    for entry in entries:
        name, _, words = entry.partition("=")
        if not name.strip() or not words.strip():
            raise ValueError(f"`--keywords` takes NAME=WORD,WORD, as in `--keywords energy=oil,gas`, not {entry!r}.")
        keywords.setdefault(name.strip(), []).extend(word.strip() for word in words.split(",") if word.strip())
    return keywords


def _file_options(args: argparse.Namespace) -> dict[str, Any]:
    names = "names", "sheet", "skip_lines", "sep", "decimal", "dayfirst", "encoding"
    return {name: getattr(args, name) for name in names}


def _output(args: argparse.Namespace) -> Path:
    """Checked before the fit, so that hours of work are not lost to a typo."""
    out: Path = args.out or Path(f"{args.path.resolve().name.partition('.')[0]}-fit.npz")
    if out.is_dir() or not out.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {out}: `--out` must name a file in a folder that exists.")
    inputs = [path for path in (args.path, getattr(args, "covariates", None)) if path is not None]
    for flag, written in {"--out": out, "--checkpoint": args.checkpoint}.items():
        if written is not None and written.exists() and any(_holds(path, written) for path in inputs):
            raise ValueError(f"`{flag} {written}` would overwrite the input. Name another file.")
    if args.checkpoint is not None and args.checkpoint.resolve() == out.resolve():
        raise ValueError("`--out` and `--checkpoint` name one file. Give each its own.")
    return out


def _holds(source: Path, file: Path) -> bool:
    """Whether the file is the input, or a part of its folder other than an earlier fit."""
    if source.is_dir():
        return file.resolve().is_relative_to(source.resolve()) and file.suffix != ".npz"
    return source.exists() and file.samefile(source)


def _save(fit: Any, out: Path, data: bool) -> None:
    """If `out` cannot be written, the fit is kept wherever else there is room."""
    save = partial(fit.save, data=data, keep_identifying=not data)  # that was settled before the fit
    try:
        save(out)
    except OSError as error:
        for folder in (Path(tempfile.gettempdir()), Path.cwd(), Path.home()):
            rescued = folder / f"{out.stem}-rescued-{secrets.token_hex(4)}.npz"
            with suppress(OSError):
                save(rescued)
                break
        else:
            raise
        raise OSError(f"{error.strerror or error}. The fit is kept in {rescued}.") from error


def _fit(model: Any, data: Any, method: Any, args: argparse.Namespace, out: Path) -> None:
    print(data, *(f"  {name}: {value}" for name, value in data.summary().items() if value), sep="\n", flush=True)
    if args.keep_identifying and args.with_data:
        raise ValueError("`--keep-identifying` is for a file without the data. Add `--no-data`, or leave it out.")
    if not args.with_data and not args.keep_identifying:  # now, and not after hours of work
        refuse_disclosures(model.disclosures(data), "`--keep-identifying`")
    try:
        fit = model.fit(data, method, args.seed, checkpoint=args.checkpoint)
    except ppl.Interrupted as stop:
        if stop.fit is not None:
            _save(stop.fit, unfinished := out.with_suffix(".partial.npz"), args.with_data)
            print(f"Saved the work so far to {unfinished}.")
        raise
    _save(fit, out, args.with_data)
    print(fit)
    if isinstance(getattr(model, "exposure", None), ppl.Occupancy):
        print(fit.occupancy().round(2))
    for name in getattr(model, "keywords", None) or ():
        print(f"{name}: {', '.join(map(str, fit.top_words(name, 8, 'distinctiveness').index))}")
    if model.dim:
        first = fit.vectors.labels[0]
        print(f"Nearest to {first}: {', '.join(map(str, fit.vectors.most_similar(first, 5).index))}")
    print(f"Saved to {out}. Open it with ppl_models.load({str(out)!r}).")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ppl-models", description="Embeddings from sparse counts or a small corpus.")
    parser.add_argument("--version", action="version", version=ppl.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        sub.add_argument("--seed", type=int, default=0, help="the same seed gives the same fit (default: 0)")
        return sub

    def option(sub: argparse.ArgumentParser, flag: str, default: Any, meaning: str, **more: Any) -> None:
        sub.add_argument(flag, type=type(default), default=default, help=f"{meaning} (default: {default})", **more)

    demo = command("demo", _demo, "fit both model families to the State of the Union addresses")
    demo.add_argument("--out", type=Path, default=Path("ppl-models-demo"), help="folder for the fits and the figure")
    demo.add_argument("--quick", action="store_true", help="use a small part of the text, to check an install")

    zie = command("zie", _zie, "fit a zero-inflated embedding to a table of counts")
    zie.add_argument("path", type=Path, metavar="FILE", help="CSV, TSV, Excel, Parquet or Matrix Market")
    zie.add_argument("--row", help="the column of row ids (default: the first, in a wide table)")
    zie.add_argument("--no-row", dest="row", action="store_const", const=False, help="a wide table has no ids")
    zie.add_argument("--baskets", action="store_true", help="each line lists the items of one basket")
    zie.add_argument("--transpose", action=argparse.BooleanOptionalAction, help="the file has a line for each item")
    zie.add_argument("--keep-totals", action="store_true", help="keep a row or a column that looks like a total")
    option(zie, "--negative", "error", "what to do with negative values", choices=["error", "drop", "subtract"])
    zie.add_argument("--item", help="the column of items; without it, the table is wide")
    zie.add_argument("--value", help="the column of counts; without it, each line counts 1")
    zie.add_argument("--items", nargs="+", metavar="COLUMN", help="a wide table's counts; the rest are covariates")
    zie.add_argument("--unknown", nargs="+", metavar="TEXT", help="what stands for an unrecorded count, such as NA")
    zie.add_argument("--covariates", type=Path, metavar="FILE", help="a table with a line for each row id")
    zie.add_argument("--use", nargs="+", metavar="COLUMN", help="exposure's covariates, or a formula (default: all)")
    zie.add_argument("--effects", nargs="+", metavar="COLUMN", help="covariates of abundance, or '~ s(date) + habitat'")
    zie.add_argument("--unit", metavar="COLUMN", help="the column that says which rows belong together, such as a site")
    zie.add_argument(
        "--season", metavar="COLUMN", help="the covariate, such as a year, with which occupancy may change"
    )
    option(zie, "--missing", "error", "what to do with a gap in a covariate", choices=["error", "indicator"])
    option(zie, "--dim", 32, "length of the vectors")
    zie.add_argument(
        "--no-margins-first", dest="margins_first", action="store_false", help="margins_first=False, for a huge table"
    )
    zie.add_argument(
        "--likelihood", choices=list(_LIKELIHOODS), help="what an exposed cell holds (default: chosen from the counts)"
    )
    zie.add_argument("--trials", type=int, help="for the binomial, the largest value")
    option(
        zie, "--exposure", "covariates", "the exposure model", choices=["covariates", "per-item", "always", "occupancy"]
    )
    option(zie, "--method", "map", "how to fit", choices=["map", "svi"])

    mmsg = command("mmsg", _mmsg, "fit a mixed membership skip-gram to text")
    mmsg.add_argument("path", type=Path, metavar="PATH", help="a folder, a document per line, CSV, JSONL or CoNLL-U")
    mmsg.add_argument("--text", help="in a table, the column of text (default: text)")
    mmsg.add_argument("--id", help="in a table, the column of document ids")
    mmsg.add_argument("--unit", metavar="COLUMN", help="the column that says which documents belong together")
    mmsg.add_argument("--stop-words", metavar="LANGUAGE", help="drop this language's stop words")
    mmsg.add_argument("--extra-stop-words", nargs="+", metavar="WORD", help="drop these words too")
    mmsg.add_argument("--phrases", action="store_true", help="find phrases, and count each as one word")
    mmsg.add_argument("--paragraphs", action=argparse.BooleanOptionalAction, help="make each paragraph a document")
    option(mmsg, "--min-count", 5, "drop words seen fewer times")
    option(mmsg, "--topics", ppl.MMSGTopicModel.topics, "topics that the words share")
    option(mmsg, "--dim", ppl.MMSG.dim, "length of the vectors")
    option(mmsg, "--window", ppl.MMSGTopicModel.window, "context words on each side")
    option(mmsg, "--chains", ppl.Gibbs.chains, "independent runs of the sampler")
    mmsg.add_argument("--warmup", type=int, help="annealed sweeps (default: more for a smaller corpus)")
    mmsg.add_argument("--draws", type=int, help="sweeps after those (default: likewise)")
    mmsg.add_argument(
        "--keywords", nargs="+", action="extend", default=[], metavar="NAME=WORD,WORD", help="named topics"
    )

    for sub in (zie, mmsg):
        sub.add_argument("--out", type=Path, help="where to save the fit (default: NAME-fit.npz, here)")
        sub.add_argument(
            "--no-data", dest="with_data", action="store_false", help="save the fit without its text or rows, to share"
        )
        sub.add_argument(
            "--keep-identifying", action="store_true", help="with --no-data, allow labels that single out a row or text"
        )
        sub.add_argument("--checkpoint", type=Path, metavar="FILE", help="keep the run here, and resume it from here")
        sub.add_argument("--quiet", dest="progress", action="store_false", help="show no progress on stderr")
        sub.add_argument("--names", nargs="+", metavar="NAME", help="the columns of a table with no header")
        sub.add_argument("--sheet", help="the sheet of a workbook (default: the first visible one)")
        sub.add_argument("--skip-lines", nargs="+", type=int, metavar="LINE", help="lines of the table to leave out")
        sub.add_argument("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 1/5/2024 is in May")
        sub.add_argument("--sep", help="the table's separator (default: found from the file)")
        sub.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark (default: likewise)")
        sub.add_argument("--encoding", help="the text's encoding (default: likewise)")
    return parser
