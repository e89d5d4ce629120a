"""Real grocery baskets: chances by the basket's size, items that the fit has never seen, and associations."""

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, show, timed


def by_basket_size(data: ppl.Interactions, seed: int) -> pd.DataFrame:
    """The items predicted and seen in held-out cells, by how many others their basket holds."""
    train, test = data.split(0.3, seed)
    is_bought = test.to_frame() > 0
    n_others = is_bought.sum(axis=1).to_numpy()[:, None] - is_bought
    sizes = pd.cut(n_others.stack(), [0, 1, 2, 4, 8, np.inf], labels=["1", "2", "3 or 4", "5 to 8", "more"])
    cells = pd.DataFrame({"predicted": ppl.ZIE().fit(train).predict(test).stack(), "seen": is_bought.stack()})
    return cells.groupby(sizes.rename("other items"), observed=True).sum()


def new_items(data: ppl.Interactions, features: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A fifth of the items are kept from the fit. Each held-out basket ranks them, given only its other items."""
    is_new = np.random.default_rng(seed).permutation(len(data.items)) < len(data.items) // 5
    old, new = data.items[~is_new], data.items[is_new]
    train, test = data.split(0.2, seed)
    fit = ppl.ZIE(16, ppl.Bernoulli(), structure=ppl.ItemFeatures()).fit(train.select(items=old))

    shares = train.select(items=old).to_frame().mean()
    of_category = [
        features.loc[new, level].map(shares.groupby(features[level]).mean()) for level in ("level2", "level1")
    ]
    popularity = of_category[0].fillna(of_category[1]).fillna(shares.mean()).to_numpy()
    tie_breaks = 1e-9 * np.random.default_rng(0).random((len(test), len(new)))
    scores = {
        "with_items": fit.with_items(features.loc[new]).predict(test.select(items=old))[new].to_numpy(),
        "the category's popularity": popularity + tie_breaks,
    }
    is_bought = test.select(items=new).matrix.toarray() > 0
    ranks = {name: pd.DataFrame(-x).rank(axis=1).to_numpy()[is_bought] for name, x in scores.items()}
    return pd.DataFrame(
        {
            name: {"mean reciprocal rank": np.mean(1 / x), "recall@5": np.mean(x <= 5), "mean rank": x.mean()}
            for name, x in ranks.items()
        }
    ).T


if __name__ == "__main__":
    folder = arguments(__doc__).folder / "groceries"
    baskets = ppl.read_interactions(folder / "baskets.csv", "basket", "item", item_features=folder / "items.csv")
    assert baskets.item_features is not None
    seeds = range(1 if QUICK else 5)
    totals = pd.concat(by_basket_size(baskets, seed) for seed in seeds).groupby(level=0, observed=True).sum()
    show("Items predicted and seen, over all splits", totals.assign(ratio=totals["predicted"] / totals["seen"]))

    splits = pd.concat({seed: new_items(baskets, baskets.item_features, seed) for seed in seeds})
    show("New items, on each split", splits)
    show("Their mean", splits.groupby(level=1).mean())

    pairs, seconds = timed(ppl.ZIE(0, ppl.Bernoulli()).fit(baskets).associations)
    pairs = pairs[pairs["q_value"] < 0.05].sort_values("p_value", kind="stable").iloc[::2]
    show(f"The strongest of {len(pairs)} pairs, in {seconds:.0f} s", pairs.groupby(pairs["effect"] > 0).head(5))
