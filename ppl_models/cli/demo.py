"""`ppl-models demo`: both model families on the State of the Union addresses."""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import ppl_models as ppl
from ppl_models.reports import plots

WORD = "party"


def run(out: Path, seed: int = 0, quick: bool = False) -> None:
    paragraphs = ppl.datasets.state_of_the_union(paragraphs=True, unit=False)
    out.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*unknown to the fit", ppl.DataWarning)  # the score counts them
        count_scores = _zero_inflated(paragraphs, out, seed, quick)
        text_scores, senses = _mixed_membership(ppl.datasets.state_of_the_union(), out, seed, quick)

    figure = Figure(figsize=(10, 6.5), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=[1, 1.7])
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    left, right = top.subplots(1, 2)
    plots.comparison(count_scores, ax=left).set_title("Word counts in a paragraph")
    plots.comparison(text_scores, ax=right).set_title("Context words")
    plots.sense_shares(senses, ax=bottom.subplots()).set(title=f'Senses of "{WORD}"', xlabel="year")
    figure.savefig(out / "demo.png", dpi=120)
    print(f"\nSaved efe.npz, zie.npz, mmsg.npz and demo.png in {out}. Open a fit with ppl_models.load.")


def _zero_inflated(paragraphs: ppl.Corpus, out: Path, seed: int, quick: bool) -> pd.DataFrame:
    _, sample = paragraphs.split(test=0.03 if quick else 0.25, seed=seed)
    data = sample.to_interactions().select(items=sample.counts.nlargest(100 if quick else 300).index)
    train, test = data.split(test=0.2, seed=seed)
    print(f"== Zero-inflated embeddings: paragraphs by their most frequent words\n{data}", flush=True)

    efe = ppl.ZIE(16, ppl.Poisson(), ppl.Always()).fit(train, seed=seed)
    zie = ppl.ZIE(16, ppl.Poisson(), ppl.Covariates(["year", "party"])).fit(train, seed=seed)
    efe.save(out / "efe.npz")
    zie.save(out / "zie.npz")

    scores = ppl.compare({"ZIE": zie, "EFE": efe}, test)
    print(f"\nHeld-out log-likelihood per cell (higher is better):\n{scores.round(4).to_string()}\n")
    _print_neighbours(zie, ["war", "treaty"])
    by_year = zie.params["exposure_weights"]["year"]
    print("Exposure rises most with the year for:", *by_year.nlargest(6).index)
    print("and falls most for:", *by_year.nsmallest(6).index, flush=True)
    return scores


def _mixed_membership(speeches: ppl.Corpus, out: Path, seed: int, quick: bool) -> tuple[pd.DataFrame, Any]:
    if quick:
        speeches = speeches.select(speeches.ids[::12])
    train, held_out = speeches.split(test=0.15, seed=seed)
    test, validation = held_out.split(test=1 / 3, seed=seed)
    print(f"\n== Mixed membership skip-gram: whole speeches\n{speeches}", flush=True)

    fit = ppl.MMSG(topics=20 if quick else 100, dim=64).fit(train, seed=seed)
    fit.save(out / "mmsg.npz")

    counts = ppl.SkipGramTopicModel().fit(train)
    product = ppl.Blend([fit, counts], pool="product", validation=validation, seed=seed)
    scores = ppl.compare({"MMSG": fit, "counts": counts, "MMSG x counts": product}, test, n_queries=3000)
    print(f"\nPredicting a held-out context word (mrr: mean reciprocal rank):\n{scores.round(4).to_string()}\n")
    _print_neighbours(counts, ["war", "treaty"])  # those of `MMSG` would share a subject, and not a meaning
    _print_senses(fit)
    changes = fit.changes(by=train.metadata["year"] >= 1900)
    print("\nThe words that changed most across 1900, beyond the drift of all words:", *changes.index[:10])
    return scores, fit.senses(WORD, by="year", period=30)


def _print_senses(fit: Any) -> None:
    print(f"\nSenses of {WORD!r}:")
    for sense in fit.senses(WORD).itertuples():
        speech, passage = sense.examples[0]
        print(f"  {sense.share:.0%} of its uses, stability {sense.stability:.2f}:", *sense.words[:6])
        print(textwrap.fill(f"{speech}: {passage}", 100, initial_indent=6 * " ", subsequent_indent=6 * " "))


def _print_neighbours(fit: Any, words: list[str]) -> None:
    for word in words:
        if word in fit.vectors:
            print(f"Nearest to {word!r}:", *fit.vectors.most_similar(word, 6).index)
